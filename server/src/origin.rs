//! Keeps other sites out. Listening on loopback does not: any page that the user has open can send requests there.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;

use crate::reply::Failure;

/// Admits only a request that a browser sent for one of this listener's own pages.
///
/// The host must be an address or `localhost`. A site can point a name of its own at this machine (DNS rebinding),
/// and its requests then have an `Origin` that matches their `Host`.
pub(crate) fn require_own_page(headers: &HeaderMap) -> Result<(), Failure> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_unforgeable = |host: &str| host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_own = text(ORIGIN).strip_prefix("http://") == Some(text(HOST))
        && text(HOST).parse::<Authority>().is_ok_and(|authority| is_unforgeable(authority.host()));
    if is_own { Ok(()) } else { Err(Failure::NotOwnPage) }
}

/// Admits any client but a browser that says it is acting for another site, as for an `<img>` there.
pub(crate) fn refuse_other_sites(headers: &HeaderMap) -> Result<(), Failure> {
    let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site");
    if is_foreign { Err(Failure::OtherSite) } else { Ok(()) }
}
