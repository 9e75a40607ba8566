//! The password file: lines of `host:port:database:user:password`, of which the first that matches is used.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::{Secret, SettingFile};

/// Why the password file gave no password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoPassword {
    #[error("there is no .pgpass file")]
    NoFile,
    #[error("the password file, {file}, cannot be used: {cause}")]
    Unusable { file: String, cause: io::Error },
    #[error("no line of {file} matches {wanted} (host:port:database:user, followed by :password)")]
    NoMatch { file: String, wanted: String },
    #[error("the first line of {file} that matches has an empty password")]
    Empty { file: String },
}

/// `wanted` is the host, port, database and user.
pub(super) fn look_up(file: &SettingFile, wanted: [&str; 4]) -> Result<Secret, NoPassword> {
    let contents = read_private(&file.path).map_err(|cause| match (cause.kind(), file.named_by) {
        (ErrorKind::NotFound, None) => NoPassword::NoFile,
        _ => NoPassword::Unusable { file: file.describe(), cause },
    })?;
    match search(&contents, wanted) {
        Some(password) if password.is_empty() => Err(NoPassword::Empty { file: file.describe() }),
        Some(password) => Ok(Secret(password)),
        None => Err(NoPassword::NoMatch { file: file.describe(), wanted: wanted.join(":") }),
    }
}

fn read_private(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(io::Error::other("its group or others have access; it needs `chmod 600`"));
    }
    fs::read(path)
}

fn search(contents: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let contents = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents);
    let lines = contents.split(|&byte| byte == b'\n' || byte == b'\r').filter(|line| !line.starts_with(b"#"));
    lines.into_iter().find_map(|mut line| {
        for wanted in wanted {
            let is_wildcard = line.starts_with(b"*:");
            let (field, rest) = take_field(line);
            line = rest.filter(|_| is_wildcard || field == wanted.as_bytes())?;
        }
        Some(take_field(line).0)
    })
}

/// The field without its backslash escapes, and what follows its colon, if it has one.
fn take_field(mut line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    loop {
        match line {
            [] => return (field, None),
            [b':', rest @ ..] => return (field, Some(rest)),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                field.push(*byte);
                line = rest;
            }
        }
    }
}
