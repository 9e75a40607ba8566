//! What can go wrong while setting up a server.

use std::path::PathBuf;

/// A failure of the rig itself, as opposed to a fault that it was asked for.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No PostgreSQL server is installed in any of the usual places.
    #[error(
        "no PostgreSQL server binaries found: install them (`apt install postgresql`, `brew install postgresql`) \
         or set PGWEIR_PG_BIN to the folder that holds initdb"
    )]
    NoBinaries,
    /// `PGWEIR_PG_BIN` names a folder without a server in it.
    #[error("PGWEIR_PG_BIN is {}, which does not hold initdb, postgres and psql", .0.display())]
    WrongBinaries(PathBuf),
    /// A program could not be started at all.
    #[error("could not run {program}: {cause}")]
    Spawn {
        /// The program's path.
        program: String,
        /// The operating system's reason.
        cause: std::io::Error,
    },
    /// A program ran and failed, or never became ready.
    #[error("{program} failed: {output}")]
    Failed {
        /// The program's name or path.
        program: String,
        /// What it printed or logged.
        output: String,
    },
    /// A certificate could not be made.
    #[error("could not make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    /// A file or socket operation failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
