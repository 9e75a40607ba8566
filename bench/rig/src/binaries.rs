//! Finds the folder that holds PostgreSQL's server programs, which most installs keep off the PATH.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Error;
use crate::sandbox::output_of;

/// Folders with one entry for each installed version, and how such an entry's name starts.
const VERSIONED_INSTALLS: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// The folder with `initdb`, `postgres` and `psql`: `PGWEIR_PG_BIN` if it is set, or else the first found
/// through the PATH, `pg_config`, and the Debian, Red Hat and Homebrew layouts, newest version first.
pub fn binaries() -> Result<PathBuf, Error> {
    if let Some(chosen) = env::var_os("PGWEIR_PG_BIN").filter(|folder| !folder.is_empty()) {
        let chosen = std::path::absolute(chosen)?;
        return if holds_a_server(&chosen) { Ok(chosen) } else { Err(Error::WrongBinaries(chosen)) };
    }
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(std::iter::once_with(from_pg_config).flatten())
        .chain(VERSIONED_INSTALLS.into_iter().flat_map(|(parent, prefix)| newest_first(parent, prefix)))
        .find(|folder| holds_a_server(folder))
        .ok_or(Error::NoBinaries)
}

fn holds_a_server(folder: &Path) -> bool {
    ["initdb", "postgres", "psql"].iter().all(|program| folder.join(program).is_file())
}

fn from_pg_config() -> Option<PathBuf> {
    output_of(Command::new("pg_config").arg("--bindir")).ok().map(PathBuf::from)
}

fn newest_first(parent: &str, prefix: &str) -> Vec<PathBuf> {
    let mut installs: Vec<(Option<u32>, PathBuf)> = (fs::read_dir(parent).into_iter().flatten().flatten())
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let version = name.strip_prefix(prefix)?.trim_start_matches('@').parse().ok();
            Some((version, entry.path().join("bin")))
        })
        .collect();
    installs.sort();
    installs.into_iter().rev().map(|(_, folder)| folder).collect()
}
