//! The service file, which gives a name to a group of settings.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::keys::Key;
use super::options::Options;
use super::syntax::{key_named, missing_equals};
use super::{ConfigError, Environment, SettingFile, personal_file, variable};

/// Fills in what the connection string left out, if it or the environment names a service.
pub(super) fn apply(options: &mut Options, environment: &Environment) -> Result<(), ConfigError> {
    let Some(service) = options.text(Key::Service).or(variable(environment, "PGSERVICE")).map(str::to_owned) else {
        return Ok(());
    };
    let named = variable(environment, "PGSERVICEFILE").map(PathBuf::from);
    let personal = named.clone().or_else(|| personal_file(environment, ".pg_service.conf", ".pg_service.conf"));
    let system = variable(environment, "PGSYSCONFDIR").map(|folder| Path::new(folder).join("pg_service.conf"));

    for path in personal.into_iter().chain(system) {
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound && named.as_ref() != Some(&path) => continue,
            Err(error) => {
                let named_by = (named.as_ref() == Some(&path)).then_some("PGSERVICEFILE");
                let file = SettingFile { path, named_by }.describe();
                return Err(ConfigError::UnreadableServiceFile { file, cause: error.kind() });
            }
        };
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
        let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        if !lines.any(|(_, line)| line.starts_with(&format!("[{service}]"))) {
            continue;
        }
        for (line, text) in lines.take_while(|(_, line)| !line.starts_with('[')) {
            let in_file = |cause| ConfigError::InServiceFile { path: path.clone(), line, cause: Box::new(cause) };
            apply_line(options, text).map_err(in_file)?;
        }
        return Ok(());
    }
    Err(ConfigError::UnknownService(service))
}

fn apply_line(options: &mut Options, line: &str) -> Result<(), ConfigError> {
    if line.is_empty() || line.starts_with(['#', ';']) {
        return Ok(());
    }
    let (name, value) = line.split_once('=').ok_or_else(|| missing_equals(None))?;
    match key_named(name.trim_end(), None)? {
        Key::Service => Err(ConfigError::Unsupported { setting: "service", feature: "one service inside another" }),
        key if !key.is_free_text() && (value.trim_start().starts_with(['"', '\'']) || value.contains(" #")) => {
            let expected = "written bare, since quotes or a comment would be part of the value".to_owned();
            Err(ConfigError::InvalidValue { setting: key.name(), expected })
        }
        // libpq allows no space around the =. If there is one before it, the one after it is not part of the value.
        key => options.fill(key, if name.ends_with(' ') { value.trim_start() } else { value }, key.name()),
    }
}
