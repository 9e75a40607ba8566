//! Reads the parts of a certificate that rustls ignores, and version 1 certificates, which it cannot read at all.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use x509_cert::Version;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints};
use x509_cert::spki::AlgorithmIdentifierOwned;

pub(super) type Algorithm = &'static dyn SignatureVerificationAlgorithm;

#[derive(Debug)]
pub(super) struct Certificate {
    pub(super) der: CertificateDer<'static>,
    /// `Raw` admits what OpenSSL and rustls admit, such as a serial number that is too long.
    parsed: CertificateInner<Raw>,
}

impl Certificate {
    pub(super) fn parse(der: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
        let parsed = CertificateInner::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
        Ok(Certificate { parsed, der: der.clone().into_owned() })
    }

    pub(super) fn body(&self) -> &TbsCertificateInner<Raw> {
        self.parsed.tbs_certificate()
    }

    pub(super) fn signature_algorithm(&self) -> &AlgorithmIdentifierOwned {
        self.parsed.signature_algorithm()
    }

    pub(super) fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
        Ok(self.body().subject_public_key_info().to_der().map_err(|_| CertificateError::BadEncoding)?.into())
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.body().version() == Version::V1
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.body().issuer() == self.body().subject()
    }

    /// Whether this certificate's key made the signature, by one of the algorithms.
    pub(super) fn signed(&self, message: &[u8], signature: &[u8], algorithms: &[Algorithm]) -> bool {
        let key = self.body().subject_public_key_info();
        algorithms.iter().any(|algorithm| {
            is_same(&key.algorithm, &algorithm.public_key_alg_id())
                && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
        })
    }

    pub(super) fn issued(&self, child: &Certificate, algorithms: &[Algorithm]) -> bool {
        let mut algorithms = algorithms.to_vec();
        algorithms.retain(|algorithm| is_same(child.signature_algorithm(), &algorithm.signature_alg_id()));
        child.body().issuer() == self.body().subject()
            && child
                .body()
                .to_der()
                .is_ok_and(|body| self.signed(&body, child.parsed.signature().raw_bytes(), &algorithms))
    }

    pub(super) fn check_dates(&self, time: UnixTime) -> Result<(), CertificateError> {
        let validity = self.body().validity();
        let not_before = UnixTime::since_unix_epoch(validity.not_before.to_unix_duration());
        let not_after = UnixTime::since_unix_epoch(validity.not_after.to_unix_duration());
        match time {
            _ if time < not_before => Err(CertificateError::NotValidYetContext { time, not_before }),
            _ if time > not_after => Err(CertificateError::ExpiredContext { time, not_after }),
            _ => Ok(()),
        }
    }

    pub(super) fn constrains_names(&self) -> bool {
        self.body().extensions().into_iter().flatten().any(|extension| extension.extn_id == NameConstraints::OID)
    }

    /// Whether it is a CA that may vouch for a server, with `below` intermediates between the two.
    pub(super) fn is_authority(&self, below: usize) -> bool {
        let Some(extensions) = self.body().extensions() else { return false };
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
                    // rustls enforces these. Where it cannot, the caller leaves this certificate out.
                    NameConstraints::OID => true,
                    // A critical extension must be obeyed, so one that we do not know rules the certificate out.
                    _ => !extension.critical,
                }
            })
    }

    /// The same for a root. A self-signed version 1 root has no basicConstraints, so accept it as a CA.
    pub(super) fn is_root_authority(&self, below: usize) -> bool {
        (self.is_version_1() && self.is_self_issued()) || self.is_authority(below)
    }
}

/// rustls gives an algorithm's identifier without its outer tag and length.
fn is_same(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    identifier.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|any| any.value() == contents))
}
