//! The live page: the lab's server, with faults to start, levers to move, and goals that its measurements tick off.
//!
//! - `faults` and `levers` say what there is to press, and `session` what has been pressed.
//! - `load` sends the requests, and `runs` and `history` measure.
//! - `page`, `controls` and `drawing` are the markup. This file serves it.

mod controls;
mod drawing;
mod faults;
mod history;
mod levers;
mod load;
mod origin;
mod page;
mod runs;
mod session;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hyper::body::Incoming;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use hyper::{Method, Request, StatusCode};
use pgweir::{Builder, Cause, Pool};
use pgweir_server::reply::{self, Reply};
use pgweir_server::{Addresses, App, Server, Settings, StartError};

use self::session::Session;

/// The page shows SQL and labels that others wrote. They are escaped, and this is the second lock.
/// Nor may another site frame the page, and have its buttons clicked that way.
const OWN_FILES_ONLY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

/// Why a control did nothing.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("only the live page may do this, and it must be opened at localhost or at an IP address")]
    NotOwnPage,
    #[error("the live page has no such control")]
    NoSuchControl,
    #[error("{name} must be {allowed}")]
    OutOfRange { name: String, allowed: String },
    #[error(transparent)]
    Pool(#[from] pgweir::Error),
}

impl Refusal {
    fn reply(&self) -> Reply {
        let status = match self {
            Self::NotOwnPage => StatusCode::FORBIDDEN,
            Self::NoSuchControl => StatusCode::NOT_FOUND,
            Self::OutOfRange { .. } | Self::Pool(_) => StatusCode::BAD_REQUEST,
        };
        reply::error(status, &self.to_string())
    }
}

/// The lab's server, with the page on its admin listener.
pub struct Live {
    server: Server,
    session: Shared,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Session>>);

impl Live {
    /// Starts the server. With `hide_diagnosis` the page has no controls, and offers `candidates` as answers.
    pub async fn start(database: Builder, flags: Settings, candidates: &'static [Cause]) -> Result<Self, StartError> {
        let server = Server::start(database.clone(), flags).await?;
        let session = Shared(Arc::new(Session::new(database, server.app(), candidates).into()));
        Ok(Self { server, session })
    }

    /// Where it listens.
    pub fn addresses(&self) -> Addresses {
        self.server.addresses()
    }

    /// Its pool, until a control replaces it.
    pub fn pool(&self) -> Pool {
        self.session.lock().app.pool.clone()
    }

    /// Serves until `stop` completes, and lets the requests in flight finish.
    pub async fn run_until(self, stop: impl Future<Output = ()>) {
        let (for_app, for_pages) = (self.session.clone(), self.session.clone());
        let measuring = async {
            loop {
                self.session.lock().measure();
                tokio::time::sleep(history::SAMPLE_EVERY).await;
            }
        };
        let stop = async {
            tokio::select! { () = stop => {}, never = measuring => never }
            self.session.lock().load.stop_all();
        };
        let pages = move |app, request| for_pages.clone().handle(app, request);
        self.server.run_with(move || for_app.lock().app.clone(), pages, stop).await;
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Session> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn handle(self, app: Arc<App>, request: Request<Incoming>) -> Reply {
        let path = request.uri().path();
        let mut reply = match (request.method(), path) {
            (&Method::POST, _) if path.starts_with("/controls/") && !app.settings.hide_diagnosis => {
                self.press(&request).await.unwrap_or_else(|refusal| refusal.reply())
            }
            (&Method::GET | &Method::HEAD, "/") => match page::whole(&self.lock()) {
                Ok(page) => reply::text_as("text/html; charset=utf-8", page.into_string()),
                Err(error) => reply::error(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            },
            (&Method::GET, "/page.css") => {
                reply::text_as("text/css", [pgweir_chart::STYLESHEET, include_str!("live.css")].concat())
            }
            (&Method::GET, "/refresh.js") => reply::text_as("text/javascript", include_str!("refresh.js")),
            _ => app.instruments(request).await,
        };
        reply.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(OWN_FILES_ONLY));
        reply
    }

    /// `POST /controls/NAME?to=VALUE`.
    async fn press(&self, request: &Request<Incoming>) -> Result<Reply, Refusal> {
        origin::require_own_page(request.headers())?;
        let name = request.uri().path().trim_start_matches("/controls/");
        let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let value = query.find(|(key, _)| key == "to").map(|(_, value)| value.trim().to_lowercase());
        let replaced = self.lock().press(name, &value.unwrap_or_default())?;
        if let Some(old) = replaced {
            old.pool.close(std::time::Duration::ZERO).await;
        }
        Ok(Reply::default())
    }
}
