//! Decides whether a server's certificate leads to a trusted root.
//!
//! rustls does that, given the issuers that OpenSSL would also accept. PostgreSQL's manual makes two kinds of
//! certificate that rustls refuses, and only those are checked here: a self-signed one that is its own root, and one
//! of version 1.

use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};

use super::certificate::{Algorithm, Certificate};

/// It bounds the signatures that a server can make us check.
const MAX_INTERMEDIATES: usize = 8;

/// The certificates that may stand above the server's.
pub(super) struct Issuers<'roots> {
    roots: Vec<&'roots Certificate>,
    /// In the order in which the server sent them.
    intermediates: Vec<Certificate>,
    now: UnixTime,
    algorithms: &'static [Algorithm],
}

impl<'roots> Issuers<'roots> {
    /// rustls ignores a root's dates and an issuer's key usage, so those that OpenSSL would refuse are left out.
    pub(super) fn new(
        roots: &'roots [Certificate],
        sent: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &'static [Algorithm],
    ) -> Self {
        let sent = sent.iter().take(MAX_INTERMEDIATES).flat_map(Certificate::parse);
        Issuers {
            roots: roots.iter().filter(|root| root.check_dates(now).is_ok()).collect(),
            intermediates: sent.filter(|next| next.check_dates(now).is_ok() && next.is_authority(0)).collect(),
            now,
            algorithms,
        }
    }

    /// Only rustls enforces name constraints, and only on names that it has matched. For any other name, an issuer
    /// that has constraints cannot be trusted.
    pub(super) fn drop_name_constrained(&mut self) {
        self.roots.retain(|root| !root.constrains_names());
        self.intermediates.retain(|next| !next.constrains_names());
    }

    pub(super) fn verify(mut self, server: &Certificate) -> Result<(), Error> {
        server.check_dates(self.now)?;
        if self.roots.iter().any(|root| root.der == server.der) {
            Ok(())
        } else if server.is_version_1() {
            self.drop_name_constrained();
            Ok(self.verify_version_1(server)?)
        } else if server.is_self_issued() {
            // rustls would say only that a CA's certificate was used for a server.
            self.verify_with_rustls(server).or(Err(CertificateError::UnknownIssuer.into()))
        } else {
            self.verify_with_rustls(server)
        }
    }

    /// rustls ignores a root's `pathlen`. So it is given no intermediate, then one, and so on, each time with only
    /// the roots that allow a chain of that length.
    fn verify_with_rustls(&self, server: &Certificate) -> Result<(), Error> {
        let server = ParsedCertificate::try_from(&server.der)?;
        let intermediates: Vec<_> = self.intermediates.iter().map(|next| next.der.clone()).collect();
        let mut failure = CertificateError::UnknownIssuer.into();
        for length in 0..=intermediates.len() {
            let mut roots = RootCertStore::empty();
            let allowing = self.roots.iter().filter(|root| root.is_root_authority(length));
            roots.add_parsable_certificates(allowing.map(|root| root.der.clone()));
            let chain = &intermediates[..length];
            match verify_server_cert_signed_by_trust_anchor(&server, &roots, chain, self.now, self.algorithms) {
                Ok(()) => return Ok(()),
                // Any other error, from any length, says more.
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Follows issuers up from the server's certificate, using each intermediate at most once.
    fn verify_version_1(&self, server: &Certificate) -> Result<(), CertificateError> {
        let mut unused: Vec<&Certificate> = self.intermediates.iter().collect();
        let (mut child, mut below) = (server, 0);
        while !self.roots.iter().any(|root| root.is_root_authority(below) && root.issued(child, self.algorithms)) {
            let next = unused.iter().position(|next| next.is_authority(below) && next.issued(child, self.algorithms));
            child = unused.swap_remove(next.ok_or(CertificateError::UnknownIssuer)?);
            below += 1;
        }
        Ok(())
    }
}
