//! The public listener: takes a worker, and gives the request to its handler.

mod checkout;
mod employees;
mod jobs;
mod orders;
mod queries;
mod route;

use hyper::Request;
use hyper::body::Incoming;
use serde_json::{Value, json};

pub(crate) use jobs::OpenJobs;
pub use jobs::leaking_line;
pub use route::Route;

use crate::reply::{self, Failure, Reply};
use crate::{App, Bug};

impl App {
    pub(crate) async fn handle(&self, request: Request<Incoming>) -> Result<Reply, Failure> {
        reply::require_get(request.method())?;
        reply::refuse_other_sites(request.headers())?;
        // `/buggy/job` shows a bug without a restart. `--bug` moves it to `/job`, so that a benchmark
        // can send the same URLs before and after the fix.
        let path = request.uri().path();
        let buggy_path = path.strip_prefix("/buggy");
        let route = Route::parse(buggy_path.unwrap_or(path), request.uri().query().unwrap_or_default())?;
        let has = |bug| buggy_path.is_some() || self.settings.bugs.contains(&bug);
        Ok(reply::json(&self.respond(route, has).await?))
    }

    /// Waits for a worker and runs the route's handler. `has` says which bugs the handlers have for this request.
    pub async fn respond(&self, route: Route, has: impl Fn(Bug) -> bool) -> Result<Value, pgweir::Error> {
        let _worker = self.workers.take().await;
        let (Self { pool, slow_pool, open_jobs, .. }, statements) = (self, &self.settings.statements);
        match route {
            Route::Ping => Ok(json!("pong")),
            Route::Fast => queries::fast(pool).await,
            Route::Slow { ms, label } => queries::slow(slow_pool, ms, label).await,
            Route::Work => queries::work(pool, statements).await,
            Route::Job { items } if has(Bug::Leak) => jobs::leaky(pool, open_jobs, items).await,
            Route::Job { items } => jobs::scoped(pool, open_jobs, items).await,
            Route::Employees { count, ms } if has(Bug::Hold) => employees::holding(pool, count, ms).await,
            Route::Employees { count, ms } => employees::releasing(pool, count, ms).await,
            Route::Order { ms } if has(Bug::Nested) => orders::nested(pool, ms).await,
            Route::Order { ms } => orders::sharing(pool, ms).await,
            Route::Checkout { ms } if has(Bug::Transaction) => checkout::committing_last(pool, statements, ms).await,
            Route::Checkout { ms } => checkout::committing_first(pool, statements, ms).await,
        }
    }
}
