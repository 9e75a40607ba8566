//! TLS certificates made on the spot, so that no key is ever checked in and none expires.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Error;

/// A certificate and its private key, both as PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate, followed by any intermediates.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

/// A certificate authority.
#[derive(Debug)]
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    /// Makes a self-signed root.
    pub fn new(name: &str) -> Result<Authority, Error> {
        let mut params = params(name, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Authority { issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)? })
    }

    /// The root certificate, as PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// Signs a certificate for a server or a client. Each alternative name is a DNS name or an IP address.
    pub fn issue(&self, common_name: &str, alternative_names: &[&str]) -> Result<Identity, Error> {
        let key = KeyPair::generate()?;
        let certificate = params(common_name, alternative_names)?.signed_by(&key, &self.issuer)?;
        Ok(Identity { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

fn params(common_name: &str, alternative_names: &[&str]) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(alternative_names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
