//! A file that a setting names, or that is looked for by default.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SettingFile {
    pub(crate) path: PathBuf,
    /// The key that gave the path. A default file has none, and is usually absent.
    pub(crate) named_by: Option<&'static str>,
}

impl SettingFile {
    /// How a message refers to the file. People put a key or a password where its path belongs, in any encoding, so
    /// a value is shown only if the file or its folder exists.
    pub(crate) fn describe(&self) -> String {
        match self.named_by {
            Some(key) if !self.path.exists() && !self.path.parent().is_some_and(Path::is_dir) => {
                format!("the given {key} ({key} is a path; this one leads nowhere, so it is not shown)")
            }
            _ => self.path.display().to_string(),
        }
    }
}
