//! Why TLS could not be set up, and what to do about a handshake that failed.

use std::path::PathBuf;

use rustls::{AlertDescription, CertificateError, Error};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A certificate, key or host name that TLS cannot work with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The mode demands that the server be verified, and there is nothing to verify it against.
    #[error(
        "sslmode demands a root certificate, and {} does not exist: name one with sslrootcert, \
         or use the system's with sslrootcert=system",
        .0.as_deref().unwrap_or("~/.postgresql/root.crt")
    )]
    NoRoots(Option<String>),
    /// `sslrootcert=system` found nothing.
    #[error("sslrootcert=system, but the system has no root certificates: is the ca-certificates package installed?")]
    NoSystemRoots,
    /// A file could not be read, or does not hold what it should.
    #[error("could not use {file} as {role}: {cause}")]
    File {
        /// What the file is for, such as "the client key".
        role: &'static str,
        /// The file, as far as it is safe to show.
        file: String,
        /// What is wrong with it.
        cause: Cause,
    },
    /// A client certificate was found, but no key was named for it.
    #[error("sslcert is given without sslkey")]
    NoKey,
    /// libpq would check this revocation list, and ignoring it could admit a revoked certificate.
    #[error(
        "{} exists, but pgweir cannot check revocation lists: to connect without it, move it or call \
         ignore_environment",
        .0.display()
    )]
    RevocationList(PathBuf),
    /// The host is neither a DNS name nor an IP address.
    #[error("\"{0}\" is not a host name that TLS can use")]
    HostName(String),
    /// rustls refused the settings.
    #[error("could not set up TLS: {0}")]
    Setup(Cause),
}

/// What to add to rustls's account of a failed handshake, which is often a single word.
pub(crate) fn advice_for(error: &Error) -> &'static str {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use CertificateError::{
        BadSignature, UnknownIssuer, UnsupportedSignatureAlgorithmContext,
        UnsupportedSignatureAlgorithmForPublicKeyContext,
    };
    match error {
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            " (the server's certificate must lead to a root in sslrootcert, through authorities that are in date, \
             may sign it, and use algorithms that pgweir supports)"
        }
        Error::InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        )
        | Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
        | Error::PeerIncompatible(_) => {
            " (pgweir supports TLS 1.2 and 1.3 with RSA of 2048 bits or more, P-256, P-384 or Ed25519, and not P-521 or \
             SHA-1; sslmode=disable connects without encryption)"
        }
        _ => "",
    }
}
