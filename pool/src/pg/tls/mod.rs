//! TLS on rustls, with libpq's rules for what is trusted.
//!
//! The server's chain is checked whenever there are roots to check it against, in any `sslmode`. `verify-ca` insists
//! that there are some, and `verify-full` checks the host name as well.

mod binding;
mod certificate;
mod chain;
mod error;
mod files;
mod name;
mod verifier;

use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, NamedGroup};
use tokio_rustls::TlsConnector;

pub(crate) use binding::server_end_point;
pub use error::TlsError;
pub(crate) use error::advice_for;
use verifier::Verifier;

use super::config::{SslMode, TlsSettings, TlsVersion};

/// The TLS settings, with their files read.
#[derive(Clone, Debug)]
pub(crate) struct Tls {
    config: Arc<ClientConfig>,
    checks_name: bool,
}

impl Tls {
    /// Reads the certificate files, and so blocks.
    pub(crate) fn load(settings: &TlsSettings) -> Result<Tls, TlsError> {
        // ring has no post-quantum key exchange, for which rustls deprecates it. It builds in seconds and anywhere.
        #[allow(deprecated)]
        let mut provider = rustls::crypto::ring::default_provider();
        // Before version 18 the server has only this curve by default, and any other first offer costs a round trip.
        provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::secp256r1);
        let provider = Arc::new(provider);
        let checks_name = settings.mode == SslMode::VerifyFull;
        let verifier = Verifier {
            roots: files::roots(settings)?,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let identity = files::identity(settings, &provider)?;
        let versions: Vec<_> = [(TlsVersion::V1_3, &TLS13), (TlsVersion::V1_2, &TLS12)]
            .into_iter()
            .filter_map(|(version, protocol)| settings.versions.contains(&version).then_some(protocol))
            .collect();

        // "Dangerous" is rustls's word for any verifier but its own, which knows only the web's rules.
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|cause| TlsError::Setup(cause.into()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = settings.sends_server_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        // PostgreSQL never resumes a session.
        config.resumption = Resumption::disabled();
        Ok(Tls { config: Arc::new(config), checks_name })
    }

    /// What a handshake with this host needs.
    pub(crate) fn client(&self, host_name: &str) -> Result<(TlsConnector, ServerName<'static>), TlsError> {
        // An IPv6 address may carry a zone, which means nothing to the server.
        let without_zone = host_name.split('%').next().unwrap_or(host_name);
        let name = match ServerName::try_from(without_zone) {
            Ok(name) => name.to_owned(),
            Err(_) if self.checks_name => return Err(TlsError::HostName(host_name.to_owned())),
            // rustls wants a name even if nothing checks it. An address is never sent to the server.
            Err(_) => Ipv4Addr::UNSPECIFIED.into(),
        };
        Ok((TlsConnector::from(self.config.clone()), name))
    }
}
