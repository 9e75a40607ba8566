//! The checks that rustls calls during a handshake. Each is rustls's own wherever rustls can read the certificate.
//!
//! The handshake's signature is checked in every mode. It proves that the server holds the key to the certificate
//! that it showed, and channel binding rests on that even when nobody vouches for the certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::certificate::Certificate;
use super::chain::Issuers;
use super::name;

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without roots, any certificate will do.
    pub(super) roots: Option<Arc<[Certificate]>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let server = Certificate::parse(certificate)?;
        let mut issuers = Issuers::new(roots, intermediates, now, self.algorithms.all);
        if self.checks_name
            && ParsedCertificate::try_from(certificate).and_then(|parsed| verify_server_name(&parsed, host)).is_err()
        {
            name::check(&server, host)?;
            issuers.drop_name_constrained();
        }
        issuers.verify(&server).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms);
        }
        let server = Certificate::parse(certificate)?;
        let mut schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if schemes.any(|(_, algorithms)| server.signed(message, signed.signature(), algorithms)) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = match ParsedCertificate::try_from(certificate) {
            Ok(parsed) => parsed.subject_public_key_info(),
            Err(_) => Certificate::parse(certificate)?.public_key()?,
        };
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
