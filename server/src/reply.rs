//! HTTP responses, and which failure gets which status.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use hyper::{Method, StatusCode};
use pgweir::ErrorKind;
use serde::Serialize;
use serde_json::json;

pub(crate) type Reply = hyper::Response<Full<Bytes>>;

/// The SQLSTATE class for values that a statement cannot work with, such as a zero divisor.
const DATA_EXCEPTION: &str = "22";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("no such route; there are {0}")]
    NotFound(&'static str),
    #[error("only GET and HEAD are served")]
    WrongMethod,
    #[error("only the live page may do this, and it must be opened at localhost or at an IP address")]
    NotOwnPage,
    #[error("another site's page may not send requests here; type the address in, or use curl")]
    OtherSite,
    #[error("bad query parameter: {0}")]
    BadParameter(#[from] serde_path_to_error::Error<serde_urlencoded::de::Error>),
    #[error("bad query parameter: {name} is at most {most}")]
    TooLarge { name: &'static str, most: u32 },
    #[error(transparent)]
    Database(#[from] pgweir::Error),
    #[error(transparent)]
    Chart(#[from] pgweir_chart::Error),
}

impl Failure {
    fn status(&self) -> StatusCode {
        match self {
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::NotOwnPage | Self::OtherSite => StatusCode::FORBIDDEN,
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
            Self::Chart(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub fn reply(&self, hide_diagnosis: bool) -> Reply {
        let status = self.status();
        let unavailable = status == StatusCode::SERVICE_UNAVAILABLE;
        let message = if unavailable && hide_diagnosis { "no connection".to_owned() } else { self.to_string() };
        let mut reply = json(&json!({ "error": message }));
        *reply.status_mut() = status;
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

pub(crate) fn json(value: &impl Serialize) -> Reply {
    let text = serde_json::to_string(value).expect("the replies are plain data");
    text_as("application/json", text + "\n")
}

pub(crate) fn text_as(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(Full::new(body.into()));
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}
