//! Reads the root certificates and the client's own certificate and key.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::oid::db::rfc5280::{ANY_EXTENDED_KEY_USAGE, ID_KP_SERVER_AUTH};
use x509_cert::der::{Decode, Tag, Tagged};

use super::TlsError;
use super::certificate::Certificate;
use crate::pg::config::{Roots, SettingFile, SslMode, TlsSettings};
use crate::pg::log::log;

/// What can be wrong with a file. The PEM parser's own errors are not kept, since they can quote a key.
#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not valid PEM; is it cut short, or has it lost its line breaks?")]
    NotPem,
    #[error("it holds no usable certificate in PEM form (UTF-8 text with a line -----BEGIN CERTIFICATE-----)")]
    NoCertificate,
    #[error("it holds no private key, as PEM in UTF-8 or as DER")]
    NoKey,
    #[error("it is encrypted; `openssl pkey` writes it without the passphrase")]
    Encrypted,
    #[error("pgweir supports RSA keys of 2048 to 4096 bits, P-256, P-384 and Ed25519, and not others such as P-521")]
    UnsupportedKey,
    #[error("its group or others have access; it needs `chmod 600`, or 640 if root owns it")]
    #[cfg(unix)]
    Exposed,
    #[error("it does not belong to the client certificate")]
    WrongKey,
}

impl Flaw {
    fn of(self, role: &'static str, file: String) -> TlsError {
        TlsError::File { role, file, cause: self.into() }
    }
}

/// The roots to check the server against, if it is to be checked.
pub(super) fn roots(settings: &TlsSettings) -> Result<Option<Arc<[Certificate]>>, TlsError> {
    let is_needed = settings.mode >= SslMode::VerifyCa;
    let (roots, origin) = match &settings.roots {
        Some(Roots::System) => return system_roots().map(Some),
        Some(Roots::Pem(pem)) => (certificates(pem), "the text given to root_certificates".to_owned()),
        Some(Roots::File(file)) if is_present(file) => {
            if let Some(list) = settings.default_revocations.as_ref().filter(|list| list.exists()) {
                return Err(TlsError::RevocationList(list.clone()));
            }
            (read_certificates(&file.path), file.describe())
        }
        Some(Roots::File(file)) if is_needed => return Err(TlsError::NoRoots(Some(file.describe()))),
        None if is_needed => return Err(TlsError::NoRoots(None)),
        Some(Roots::File(_)) | None => return Ok(None),
    };
    Ok(Some(roots.map_err(|flaw| flaw.of("the root certificate", origin))?.into()))
}

/// Read once, because there are well over a hundred of them.
fn system_roots() -> Result<Arc<[Certificate]>, TlsError> {
    static ROOTS: OnceLock<Arc<[Certificate]>> = OnceLock::new();
    if let Some(roots) = ROOTS.get() {
        return Ok(roots.clone());
    }
    let roots: Arc<[_]> = rustls_native_certs::load_native_certs().certs.iter().flat_map(Certificate::parse).collect();
    if roots.is_empty() { Err(TlsError::NoSystemRoots) } else { Ok(ROOTS.get_or_init(|| roots).clone()) }
}

/// The client's certificate and key, if it has them.
pub(super) fn identity(settings: &TlsSettings, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, TlsError> {
    let Some(file) = settings.certificate.as_ref().filter(|file| is_present(file)) else { return Ok(None) };
    let chain = read_certificates(&file.path).map_err(|flaw| flaw.of("the client certificate", file.describe()))?;
    let file = settings.key.as_ref().ok_or(TlsError::NoKey)?;
    let key =
        private_key(&file.path, &chain[0], provider).map_err(|flaw| flaw.of("the client key", file.describe()))?;
    Ok(Some(CertifiedKey::new(chain.into_iter().map(|certificate| certificate.der).collect(), key)))
}

/// libpq carries on without a file that does not exist, even one that was named. So do we, with a warning. A named
/// file that cannot be reached counts as present, so that reading it reports why.
fn is_present(file: &SettingFile) -> bool {
    let exists = file.path.try_exists().unwrap_or(file.named_by.is_some());
    if !exists && file.named_by.is_some() {
        log!(warn, file = file.describe(), "a certificate file does not exist");
    }
    exists
}

/// Undoes what happens to PEM on its way: an editor's byte-order mark, a YAML block's indentation, and `\n` in place
/// of line breaks in a variable. OpenSSL's own label for a root becomes the standard one.
fn standard_pem(bytes: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "").replace(r"\n", "\n");
    let text = text.replace(" TRUSTED CERTIFICATE-----", " CERTIFICATE-----");
    text.lines().map(str::trim).collect::<Vec<_>>().join("\n").into_bytes()
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>, Flaw> {
    certificates(&fs::read(path)?)
}

/// There is at least one. A bundle may also hold some that cannot be read, and those are left out.
fn certificates(pem: &[u8]) -> Result<Vec<Certificate>, Flaw> {
    let blocks: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&standard_pem(pem)).collect();
    let certificates: Vec<_> = blocks.or(Err(Flaw::NotPem))?.iter().filter_map(|block| if_trusted(block)).collect();
    if certificates.is_empty() { Err(Flaw::NoCertificate) } else { Ok(certificates) }
}

/// In a `TRUSTED CERTIFICATE` block, OpenSSL may follow the certificate with a list of the purposes that it is
/// trusted for, and one of those that it is rejected for. One with any rejection is left out.
fn if_trusted(block: &[u8]) -> Option<Certificate> {
    let (_, trust_settings) = AnyRef::from_der_partial(block).ok()?;
    if !trust_settings.is_empty() {
        for field in Vec::<AnyRef<'_>>::from_der(trust_settings).ok()? {
            let is_for_servers =
                |purpose: &ObjectIdentifier| [ID_KP_SERVER_AUTH, ANY_EXTENDED_KEY_USAGE].contains(purpose);
            match field.tag() {
                Tag::Sequence if field.decode_as::<Vec<_>>().ok()?.iter().any(is_for_servers) => {}
                // An alias, and a key's identifier.
                Tag::Utf8String | Tag::OctetString => {}
                _ => return None,
            }
        }
    }
    Certificate::parse(&block[..block.len() - trust_settings.len()].into()).ok()
}

fn private_key(path: &Path, own: &Certificate, provider: &CryptoProvider) -> Result<Arc<dyn SigningKey>, Flaw> {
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
    let flaw = if String::from_utf8_lossy(&bytes).contains("ENCRYPTED") { Flaw::Encrypted } else { Flaw::NoKey };
    let key = PrivateKeyDer::from_pem_slice(&standard_pem(&bytes)).or_else(|_| PrivateKeyDer::try_from(bytes));
    let key = provider.key_provider.load_private_key(key.or(Err(flaw))?).or(Err(Flaw::UnsupportedKey))?;

    // rustls would make this check itself, but cannot read a version 1 certificate.
    if key.public_key().is_some_and(|actual| own.public_key() != Ok(actual)) {
        return Err(Flaw::WrongKey);
    }
    Ok(key)
}
