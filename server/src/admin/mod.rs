//! The admin listener. It takes no worker and no connection, so it answers when nothing else does.

mod investigator;
mod readings;

use hyper::Request;
use hyper::body::Incoming;

pub use investigator::Answer;
pub(crate) use investigator::Investigator;
pub use readings::{Gauges, HolderView};

use crate::App;
use crate::reply::{self, Failure, Reply};

impl App {
    /// Answers a request for one of the instruments.
    pub async fn instruments(&self, request: Request<Incoming>) -> Reply {
        self.read(request).await.unwrap_or_else(|failure| failure.reply(self.settings.hide_diagnosis))
    }

    async fn read(&self, request: Request<Incoming>) -> Result<Reply, Failure> {
        reply::require_get(request.method())?;
        Ok(match request.uri().path().trim_end_matches('/') {
            "/gauges" => reply::json(&self.gauges()),
            "/holders" => reply::json(&Vec::from_iter(self.pool.holders().into_iter().map(HolderView::from))),
            "/investigate" => {
                // It costs the database a connection, so another site's page may not ask for it.
                reply::refuse_other_sites(request.headers())?;
                reply::text_as("text/plain; charset=utf-8", self.investigate().await.text + "\n")
            }
            "/metrics" => reply::text_as(pgweir::prometheus::CONTENT_TYPE, self.metrics()),
            _ => return Err(Failure::NotFound("/gauges, /holders, /investigate and /metrics")),
        })
    }

    fn metrics(&self) -> String {
        let all = pgweir::prometheus::render(&self.pool);
        all.split_inclusive('\n')
            .filter(|line| !(self.settings.hide_diagnosis && line.contains("pgweir_diagnosis")))
            .collect()
    }
}
