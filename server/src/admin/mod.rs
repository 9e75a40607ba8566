//! The admin listener. It takes no worker and no connection, so it answers when nothing else does.

mod drawing;
mod experiments;
mod history;
mod investigator;
mod page;
mod readings;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use hyper::{Method, Request};

pub(crate) use experiments::Experiments;
pub use experiments::{EXPERIMENTS, Experiment};
pub(crate) use history::{History, keep_history};
pub(crate) use investigator::{Investigator, investigate_when_stuck};
pub use readings::{Gauges, HolderView};

use crate::reply::{self, Failure, Reply};
use crate::{App, origin};

const HTML: &str = "text/html; charset=utf-8";
/// The page shows SQL and labels that others wrote. They are escaped, and this is the second lock.
/// Nor may another site frame the page, and have its buttons clicked that way.
const OWN_FILES_ONLY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";
/// The name of the button that starts nothing.
const PUT_BACK: &str = "none";

pub(crate) async fn handle(app: Arc<App>, request: Request<Incoming>) -> Result<Reply, Failure> {
    let button = request.uri().path().strip_prefix("/experiments/").filter(|_| !app.settings.hide_diagnosis);
    if let Some(name) = button.filter(|_| request.method() == Method::POST) {
        origin::require_own_page(request.headers())?;
        return press(app, name).await;
    }
    reply::require_get(request.method())?;
    let mut reply = match request.uri().path().trim_end_matches('/') {
        "" => reply::text_as(HTML, page::whole(&app).await?.into_string()),
        "/readings" => reply::text_as(HTML, page::readings(&app).await?.into_string()),
        "/page.css" => reply::text_as("text/css", [pgweir_chart::STYLESHEET, include_str!("live.css")].concat()),
        "/refresh.js" => reply::text_as("text/javascript", include_str!("refresh.js")),
        "/gauges" => reply::json(&Gauges::read(&app)),
        "/holders" => reply::json(&HolderView::all(&app)),
        "/investigate" => {
            // It costs the database a connection, so another site's page may not ask for it.
            origin::refuse_other_sites(request.headers())?;
            reply::text_as("text/plain; charset=utf-8", investigator::ask(&app).await.text + "\n")
        }
        "/metrics" => reply::text_as(pgweir::prometheus::CONTENT_TYPE, metrics(&app)),
        _ => return Err(Failure::NotFound("/, /gauges, /holders, /investigate and /metrics")),
    };
    reply.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(OWN_FILES_ONLY));
    Ok(reply)
}

async fn press(app: Arc<App>, name: &str) -> Result<Reply, Failure> {
    let experiment = EXPERIMENTS.iter().find(|experiment| experiment.name == name);
    if experiment.is_none() && name != PUT_BACK {
        return Err(Failure::NotFound("only the experiments that the live page has buttons for"));
    }
    Experiments::switch(&app, experiment).await?;
    Ok(reply::json(&name))
}

fn metrics(app: &App) -> String {
    let all = pgweir::prometheus::render(&app.current.get().pool);
    all.split_inclusive('\n')
        .filter(|line| !(app.settings.hide_diagnosis && line.contains("pgweir_diagnosis")))
        .collect()
}
