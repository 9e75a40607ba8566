//! Reads the root certificates and the client's own certificate and key.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::Certificate;
use x509_cert::der::Encode;

use super::TlsError;
use super::chain::{Known, Trusted};
use crate::pg::config::{Roots, SslMode, TlsFile, TlsSettings};

/// What can be wrong with a file.
#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not valid PEM")]
    NotPem(#[from] pem::Error),
    #[error("it holds no certificate in PEM form that can be read")]
    NoCertificate,
    #[error("it holds no unencrypted RSA (2048 bits or more), ECDSA or Ed25519 key")]
    NoKey,
    #[error("its group or others have access; it needs `chmod 600`, or 640 if root owns it")]
    Exposed,
    #[error("it does not belong to the client certificate")]
    WrongKey,
}

impl Flaw {
    fn of(self, role: &'static str, path: &Path) -> TlsError {
        TlsError::File { role, path: path.to_owned(), cause: self.into() }
    }
}

/// The roots to check the server against, if it is to be checked.
pub(super) fn roots(settings: &TlsSettings) -> Result<Option<Arc<Trusted>>, TlsError> {
    let file = match &settings.roots {
        Some(Roots::System) => return system_roots().map(Some),
        Some(Roots::File(file)) => Some(file),
        None => None,
    };
    let Some(path) = file.and_then(present) else {
        let is_needed = settings.mode >= SslMode::VerifyCa;
        return if is_needed { Err(TlsError::NoRoots(file.map(|file| file.path.clone()))) } else { Ok(None) };
    };
    if let Some(list) = settings.default_revocations.as_ref().filter(|list| list.exists()) {
        return Err(TlsError::RevocationList(list.clone()));
    }
    let trusted = certificates(path).and_then(|all| Trusted::new(all).ok_or(Flaw::NoCertificate));
    Ok(Some(Arc::new(trusted.map_err(|flaw| flaw.of("the root certificate", path))?)))
}

/// Read once, because there are well over a hundred of them.
fn system_roots() -> Result<Arc<Trusted>, TlsError> {
    static ROOTS: OnceLock<Arc<Trusted>> = OnceLock::new();
    if let Some(roots) = ROOTS.get() {
        return Ok(roots.clone());
    }
    let roots = Trusted::new(rustls_native_certs::load_native_certs().certs).ok_or(TlsError::NoSystemRoots)?;
    Ok(ROOTS.get_or_init(|| Arc::new(roots)).clone())
}

/// The client's certificate and key, if it has them.
pub(super) fn identity(settings: &TlsSettings, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, TlsError> {
    let Some(path) = settings.certificate.as_ref().and_then(present) else { return Ok(None) };
    let in_certificate = |flaw: Flaw| flaw.of("the client certificate", path);
    let chain = certificates(path).map_err(in_certificate)?;
    let own = chain.first().and_then(Known::parse).ok_or(Flaw::NoCertificate).map_err(in_certificate)?;

    let key_path = &settings.key.as_ref().ok_or(TlsError::NoKey)?.path;
    let key = private_key(key_path, &own.parsed, provider).map_err(|flaw| flaw.of("the client key", key_path))?;
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// libpq carries on without a file that does not exist, even one that was named. So do we, but not in silence.
/// A file that merely cannot be reached counts as present, so that reading it reports why.
fn present(file: &TlsFile) -> Option<&Path> {
    let exists = file.path.try_exists().unwrap_or(file.is_named);
    if !exists && file.is_named {
        tracing::warn!(target: "pgweir", path = %file.path.display(), "a certificate file does not exist");
    }
    exists.then_some(&file.path)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Flaw> {
    let bytes = fs::read(path)?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(CertificateDer::pem_slice_iter(bytes).collect::<Result<_, _>>()?)
}

fn private_key(
    path: &Path,
    certificate: &Certificate,
    provider: &CryptoProvider,
) -> Result<Arc<dyn rustls::sign::SigningKey>, Flaw> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let metadata = fs::metadata(path)?;
        let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
        if metadata.mode() & forbidden != 0 {
            return Err(Flaw::Exposed);
        }
    }
    let bytes = fs::read(path)?;
    // The parser's own errors are dropped, since they can quote the key.
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| PrivateKeyDer::try_from(bytes).ok());
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok()).ok_or(Flaw::NoKey)?;

    // rustls would make this check itself, but cannot read a version 1 certificate.
    let expected = certificate.tbs_certificate().subject_public_key_info().to_der().ok();
    if key.public_key().is_some_and(|actual| Some(actual.as_ref()) != expected.as_deref()) {
        return Err(Flaw::WrongKey);
    }
    Ok(key)
}
