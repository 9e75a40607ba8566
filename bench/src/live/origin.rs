//! Keeps other sites out. Listening on loopback does not: any page that the user has open can send requests there.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;

use super::Refusal;

/// Admits only a request that a browser sent for one of this listener's own pages.
///
/// The host must be an address or `localhost`. A site can point a name of its own at this machine (DNS rebinding),
/// and its requests then have an `Origin` that matches their `Host`.
pub(super) fn require_own_page(headers: &HeaderMap) -> Result<(), Refusal> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_unforgeable = |host: &str| host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_own = text(ORIGIN).strip_prefix("http://") == Some(text(HOST))
        && text(HOST).parse::<Authority>().is_ok_and(|authority| is_unforgeable(authority.host()));
    if is_own { Ok(()) } else { Err(Refusal::NotOwnPage) }
}
