//! Why TLS could not be set up. A handshake that fails is a connection error instead.

use std::path::PathBuf;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A certificate, key or host name that TLS cannot work with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The mode demands that the server be verified, and there is nothing to verify it against.
    #[error(
        "sslmode demands a root certificate, and {} does not exist: name one with sslrootcert, \
         or use the system's with sslrootcert=system",
        .0.as_deref().unwrap_or("~/.postgresql/root.crt".as_ref()).display()
    )]
    NoRoots(Option<PathBuf>),
    /// `sslrootcert=system` found nothing.
    #[error("sslrootcert=system, but the system has no root certificates: is the ca-certificates package installed?")]
    NoSystemRoots,
    /// A file could not be read, or does not hold what it should.
    #[error("could not use {} as {role}: {cause}", path.display())]
    File {
        /// What the file is for, such as "the client key".
        role: &'static str,
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Cause,
    },
    /// A client certificate was found, but no key was named for it.
    #[error("sslcert is given without sslkey")]
    NoKey,
    /// libpq would check this revocation list, and to pass over it would trust more than its owner meant to.
    #[error("{} exists, but pgweir does not support certificate revocation lists", .0.display())]
    RevocationList(PathBuf),
    /// The host is neither a DNS name nor an IP address.
    #[error("\"{0}\" is not a host name that TLS can use")]
    HostName(String),
    /// rustls refused the settings.
    #[error("could not set up TLS: {0}")]
    Setup(Cause),
}
