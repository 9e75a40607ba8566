//! The checks that rustls calls during a handshake.
//!
//! The handshake's own signature is checked in every mode. It proves that the server holds the key to the
//! certificate that it showed, and channel binding rests on that even when nobody vouches for the certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::der::Encode;

use super::chain::{Known, Trusted};
use super::name::{self, MatchedBy};

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without roots, any certificate will do.
    pub(super) trusted: Option<Arc<Trusted>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Known, CertificateError> {
    Known::parse(certificate).ok_or(CertificateError::BadEncoding)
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
        if let Some(trusted) = &self.trusted {
            let server = parse(certificate)?;
            let matched = self.checks_name.then(|| name::check(&server.parsed, host)).transpose()?;
            trusted.check(&server, intermediates, matched == Some(MatchedBy::CommonName), now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // rustls's own helpers for these two take the key from the certificate, and refuse one of version 1.

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = parse(certificate)?;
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
        let key = parse(certificate)?.parsed.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
