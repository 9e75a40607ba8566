//! The `tls-server-end-point` channel binding of RFC 5929, which ties a SCRAM login to the certificate we saw.

use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::ClientConnection;
use x509_cert::der::asn1::{AnyRef, ContextSpecific, ObjectIdentifier};
use x509_cert::der::oid::db::rfc5912 as oid;
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::certificate::Certificate;

/// rfc5912's list has no name for it.
const ECDSA_WITH_SHA_1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.1");

/// The server's certificate, hashed as it was for its signature. `None` if that names no hash, as with Ed25519.
pub(crate) fn server_end_point(connection: &ClientConnection) -> Option<Vec<u8>> {
    let der = connection.peer_certificates()?.first()?;
    let certificate = Certificate::parse(der).ok()?;
    let signature = certificate.signature_algorithm();
    let hash = match if signature.oid == oid::ID_RSASSA_PSS { pss_hash(signature)? } else { signature.oid } {
        // The two broken hashes are replaced by SHA-256.
        oid::MD_5_WITH_RSA_ENCRYPTION | oid::SHA_1_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_1 => &SHA256,
        oid::SHA_256_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_256 | oid::ID_SHA_256 => &SHA256,
        oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 | oid::ID_SHA_384 => &SHA384,
        oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 | oid::ID_SHA_512 => &SHA512,
        _ => return None,
    };
    Some(digest::digest(hash, der).as_ref().to_vec())
}

/// RSA-PSS names its hash in the first of its parameters.
fn pss_hash(signature: &AlgorithmIdentifierOwned) -> Option<ObjectIdentifier> {
    let parameters: Vec<AnyRef<'_>> = signature.parameters.as_ref()?.decode_as().ok()?;
    Some(ContextSpecific::<AlgorithmIdentifierOwned>::try_from(*parameters.first()?).ok()?.value.oid)
}
