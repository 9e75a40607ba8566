//! libpq's check of a certificate against the host name, for a certificate that rustls's check does not accept.
//!
//! libpq also looks at the common name, and at an address that is written as a DNS name.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::ServerName;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::certificate::Certificate;

/// The common name counts only if there is no alternative name of the host's kind, which is DNS name or address.
pub(super) fn check(certificate: &Certificate, server: &ServerName<'_>) -> Result<(), CertificateError> {
    let host = server.to_str();
    let host_ip = host.parse::<IpAddr>().ok();
    let body = certificate.body();
    let alternatives = body.get_extension::<SubjectAltName>().map_err(|_| CertificateError::BadEncoding)?;

    let mut presented = Vec::new();
    let mut has_hosts_kind = false;
    for alternative in alternatives.into_iter().flat_map(|(_, names)| names.0) {
        let (name, is_address) = match alternative {
            GeneralName::DnsName(name) => (name.to_string(), false),
            GeneralName::IpAddress(octets) => (address(octets.as_bytes())?.to_string(), true),
            _ => continue,
        };
        if covers(&name, &host) {
            return Ok(());
        }
        has_hosts_kind |= is_address == host_ip.is_some();
        presented.push(name);
    }
    if !has_hosts_kind && let Ok(Some(common_name)) = body.subject().common_name() {
        if covers(&common_name.value(), &host) {
            return Ok(());
        }
        presented.push(common_name.value().into_owned());
    }
    let presented = presented.iter().map(|name| format!("{name:?}")).collect();
    Err(CertificateError::NotValidForNameContext { expected: server.to_owned(), presented })
}

fn address(octets: &[u8]) -> Result<IpAddr, CertificateError> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).map_err(|_| CertificateError::BadEncoding)
}

/// A leading `*.` stands for exactly one label.
fn covers(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => !domain.is_empty() && domain.eq_ignore_ascii_case(hosts_domain),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}
