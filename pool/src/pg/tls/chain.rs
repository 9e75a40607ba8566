//! Decides whether a server's certificate leads to a trusted root.
//!
//! rustls does that for all certificates that the web would accept. PostgreSQL's manual makes two kinds that it
//! would not, and they are handled here: a self-signed one that is its own root, and a version 1 certificate.

use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

pub(super) type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// It bounds the signatures that a server can make us check.
const MAX_INTERMEDIATES: usize = 8;

/// A certificate, both as it was sent and taken apart.
#[derive(Debug)]
pub(super) struct Known {
    der: CertificateDer<'static>,
    pub(super) parsed: Certificate,
}

impl Known {
    pub(super) fn parse(der: &CertificateDer<'_>) -> Option<Known> {
        Some(Known { parsed: Certificate::from_der(der).ok()?, der: der.clone().into_owned() })
    }

    /// Whether this certificate's key made the signature, by one of the algorithms.
    pub(super) fn signed(&self, message: &[u8], signature: &[u8], algorithms: &[Algorithm]) -> bool {
        let key = self.parsed.tbs_certificate().subject_public_key_info();
        algorithms.iter().any(|algorithm| {
            is_same(&key.algorithm, &algorithm.public_key_alg_id())
                && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
        })
    }

    fn issued(&self, child: &Known, algorithms: &[Algorithm]) -> bool {
        let (child, body) = (&child.parsed, child.parsed.tbs_certificate());
        let mut algorithms = algorithms.to_vec();
        algorithms.retain(|algorithm| is_same(child.signature_algorithm(), &algorithm.signature_alg_id()));
        body.issuer() == self.parsed.tbs_certificate().subject()
            && body.to_der().is_ok_and(|body| self.signed(&body, child.signature().raw_bytes(), &algorithms))
    }

    fn check_dates(&self, time: UnixTime) -> Result<(), CertificateError> {
        let validity = self.parsed.tbs_certificate().validity();
        let not_before = UnixTime::since_unix_epoch(validity.not_before.to_unix_duration());
        let not_after = UnixTime::since_unix_epoch(validity.not_after.to_unix_duration());
        match time {
            _ if time < not_before => Err(CertificateError::NotValidYetContext { time, not_before }),
            _ if time > not_after => Err(CertificateError::ExpiredContext { time, not_after }),
            _ => Ok(()),
        }
    }

    fn constrains_names(&self) -> bool {
        let mut extensions = self.parsed.tbs_certificate().extensions().into_iter().flatten();
        extensions.any(|extension| extension.extn_id == NameConstraints::OID)
    }

    /// Whether it may sign for a server with `below` intermediates in between. Whatever is not understood says no.
    fn is_authority(&self, below: usize) -> bool {
        let Some(extensions) = self.parsed.tbs_certificate().extensions() else { return false };
        extensions.iter().any(|extension| extension.extn_id == BasicConstraints::OID)
            && extensions.iter().all(|extension| {
                let value = extension.extn_value.as_bytes();
                match extension.extn_id {
                    BasicConstraints::OID => BasicConstraints::from_der(value).is_ok_and(|limits| {
                        limits.ca && limits.path_len_constraint.is_none_or(|most| below <= most.into())
                    }),
                    KeyUsage::OID => KeyUsage::from_der(value).is_ok_and(|usage| usage.key_cert_sign()),
                    ExtendedKeyUsage::OID => {
                        ExtendedKeyUsage::from_der(value).is_ok_and(|usage| usage.0.contains(&ID_KP_SERVER_AUTH))
                    }
                    // Enforced by rustls, or else the certificate has already been set aside.
                    NameConstraints::OID => true,
                    _ => !extension.critical,
                }
            })
    }

    /// The same for a certificate in the root file, where one too old to have extensions is given the benefit.
    fn is_root(&self, below: usize) -> bool {
        self.is_version_1() || self.is_authority(below)
    }

    fn is_version_1(&self) -> bool {
        self.parsed.tbs_certificate().version() == Version::V1
    }
}

/// rustls gives an algorithm's identifier without its outer tag and length.
fn is_same(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    identifier.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|any| any.value() == contents))
}

/// The root certificates.
#[derive(Debug)]
pub(super) struct Trusted(Vec<Known>);

impl Trusted {
    /// `None` if there is not one that can be read.
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>) -> Option<Trusted> {
        let roots: Vec<Known> = certificates.iter().filter_map(Known::parse).collect();
        (!roots.is_empty()).then_some(Trusted(roots))
    }

    /// `by_common_name` says that the host was matched against the common name. An authority's name constraints
    /// are enforced only on alternative names, so one that has any is then not trusted at all.
    pub(super) fn check(
        &self,
        server: &Known,
        intermediates: &[CertificateDer<'_>],
        by_common_name: bool,
        now: UnixTime,
        algorithms: &[Algorithm],
    ) -> Result<(), Error> {
        server.check_dates(now)?;
        if self.0.iter().any(|root| root.der == server.der) {
            return Ok(());
        }
        let is_usable = |issuer: &&Known| {
            issuer.check_dates(now).is_ok() && !((by_common_name || server.is_version_1()) && issuer.constrains_names())
        };
        let sent: Vec<Known> = intermediates.iter().take(MAX_INTERMEDIATES).filter_map(Known::parse).collect();
        // rustls takes any root at its word, and does not ask whether an intermediate's key is meant for signing.
        let intermediates: Vec<&Known> = sent.iter().filter(is_usable).filter(|next| next.is_authority(0)).collect();
        let roots: Vec<&Known> = self.0.iter().filter(is_usable).filter(|root| root.is_root(0)).collect();
        if server.is_version_1() {
            return Ok(climb(server, intermediates, &roots, algorithms)?);
        }

        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().map(|root| root.der.clone()));
        let intermediates: Vec<_> = intermediates.iter().map(|intermediate| intermediate.der.clone()).collect();
        let parsed = ParsedCertificate::try_from(&server.der)?;
        let body = server.parsed.tbs_certificate();
        verify_server_cert_signed_by_trust_anchor(&parsed, &store, &intermediates, now, algorithms)
            // Of a self-signed stranger, rustls would say only that an authority was used as a server.
            .map_err(
                |error| if body.issuer() == body.subject() { CertificateError::UnknownIssuer.into() } else { error },
            )
    }
}

/// Follows issuers up from a version 1 certificate, using each intermediate at most once.
fn climb<'a>(
    mut child: &'a Known,
    mut intermediates: Vec<&'a Known>,
    roots: &[&Known],
    algorithms: &[Algorithm],
) -> Result<(), CertificateError> {
    let mut below = 0;
    while !roots.iter().any(|root| root.is_root(below) && root.issued(child, algorithms)) {
        let next = intermediates.iter().position(|next| next.is_authority(below) && next.issued(child, algorithms));
        child = intermediates.swap_remove(next.ok_or(CertificateError::UnknownIssuer)?);
        below += 1;
    }
    Ok(())
}
