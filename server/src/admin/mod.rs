//! The admin listener. It takes no worker and no connection, so it answers when nothing else does.

mod history;
mod page;
mod readings;

use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};

pub(crate) use history::{History, keep_history};
pub use readings::{Gauges, HolderView};

use crate::App;
use crate::reply::{self, Failure, Reply};

const HTML: &str = "text/html; charset=utf-8";
/// The page shows SQL and labels that others wrote. They are escaped, and this is the second lock.
const OWN_FILES_ONLY: &str = "default-src 'self'; img-src data:";

pub(crate) async fn handle(app: Arc<App>, request: Request<Incoming>) -> Result<Reply, Failure> {
    reply::require_get(request.method())?;
    let mut reply = match request.uri().path().trim_end_matches('/') {
        "" => reply::text_as(HTML, page::whole(&app)?.into_string()),
        "/readings" => reply::text_as(HTML, page::readings(&app)?.into_string()),
        "/page.css" => reply::text_as("text/css", pgweir_chart::STYLESHEET),
        "/refresh.js" => reply::text_as("text/javascript", include_str!("refresh.js")),
        "/gauges" => reply::json(&Gauges::read(&app)),
        "/holders" => reply::json(&HolderView::all(&app)),
        "/metrics" => reply::text_as(pgweir::prometheus::CONTENT_TYPE, metrics(&app)),
        _ => return Err(Failure::NotFound("/, /gauges, /holders and /metrics")),
    };
    reply.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(OWN_FILES_ONLY));
    Ok(reply)
}

fn metrics(app: &App) -> String {
    let all = pgweir::prometheus::render(&app.pool);
    all.split_inclusive('\n')
        .filter(|line| !(app.settings.hide_diagnosis && line.contains("pgweir_diagnosis")))
        .collect()
}
