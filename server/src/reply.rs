//! HTTP responses, and which failure gets which status.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use hyper::{HeaderMap, Method, StatusCode};
use pgweir::ErrorKind;
use serde::Serialize;
use serde_json::json;

/// A response with its whole body.
pub type Reply = hyper::Response<Full<Bytes>>;

/// The SQLSTATE class for values that a statement cannot work with, such as a zero divisor.
const DATA_EXCEPTION: &str = "22";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("no such route; there are {0}")]
    NotFound(&'static str),
    #[error("only GET and HEAD are served")]
    WrongMethod,
    #[error("another site's page may not send requests here; type the address in, or use curl")]
    OtherSite,
    #[error("bad query parameter: {0}")]
    BadParameter(#[from] serde_path_to_error::Error<serde_urlencoded::de::Error>),
    #[error("bad query parameter: {name} is at most {most}")]
    TooLarge { name: &'static str, most: u32 },
    #[error(transparent)]
    Database(#[from] pgweir::Error),
}

impl Failure {
    fn status(&self) -> StatusCode {
        match self {
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::OtherSite => StatusCode::FORBIDDEN,
            Self::BadParameter(_) | Self::TooLarge { .. } => StatusCode::BAD_REQUEST,
            Self::Database(error) => match error.kind() {
                // The request never had a connection, so nothing ran and the client may safely try again.
                ErrorKind::TimedOut | ErrorKind::QueueFull | ErrorKind::Closed | ErrorKind::Connect => {
                    StatusCode::SERVICE_UNAVAILABLE
                }
                _ if error.code().is_some_and(|code| code.starts_with(DATA_EXCEPTION)) => {
                    StatusCode::UNPROCESSABLE_ENTITY
                }
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            },
        }
    }

    pub fn reply(&self, hide_diagnosis: bool) -> Reply {
        let status = self.status();
        let unavailable = status == StatusCode::SERVICE_UNAVAILABLE;
        let message = if unavailable && hide_diagnosis { "no connection".to_owned() } else { self.to_string() };
        let mut reply = error(status, &message);
        if unavailable {
            reply.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        } else if status == StatusCode::METHOD_NOT_ALLOWED {
            reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        }
        reply
    }
}

pub(crate) fn require_get(method: &Method) -> Result<(), Failure> {
    if matches!(*method, Method::GET | Method::HEAD) { Ok(()) } else { Err(Failure::WrongMethod) }
}

/// Listening on loopback does not keep other sites out, since any page that the user has open can send requests
/// there. This admits any client but a browser that says it is acting for another site.
pub(crate) fn refuse_other_sites(headers: &HeaderMap) -> Result<(), Failure> {
    let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site");
    if is_foreign { Err(Failure::OtherSite) } else { Ok(()) }
}

/// `{"error": message}`.
pub fn error(status: StatusCode, message: &str) -> Reply {
    let mut reply = json(&json!({ "error": message }));
    *reply.status_mut() = status;
    reply
}

pub(crate) fn json(value: &impl Serialize) -> Reply {
    let text = serde_json::to_string(value).expect("the replies are plain data");
    text_as("application/json", text + "\n")
}

/// A 200 that is not to be cached.
pub fn text_as(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(Full::new(body.into()));
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}
