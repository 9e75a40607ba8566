//! The leak, and its fix.
//!
//! A lease is released when it is dropped, so an early return cannot lose one that is a local
//! variable. It takes an owner that outlives the request. Here that is a registry of open jobs, through
//! which each step of a job finds its connection.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pgweir::{Error, Lease, Pool};
use serde_json::{Value, json};

/// The bug. Each request that fails costs the pool one connection, for good.
pub(super) async fn leaky(pool: &Pool, jobs: &OpenJobs, items: u32) -> Result<Value, Error> {
    let job = jobs.open(pool.acquire().await?);
    let share = share_budget(jobs, job, items).await?; // On an error this returns, and the job stays open.
    jobs.close(job);
    Ok(json!({ "share": share }))
}

/// The fix, which is Rust's try/finally. The guard closes the job on every way out: a return, a `?`, a
/// panic, or hyper dropping the handler because its client has left.
pub(super) async fn scoped(pool: &Pool, jobs: &OpenJobs, items: u32) -> Result<Value, Error> {
    let guard = CloseOnDrop { jobs, job: jobs.open(pool.acquire().await?) };
    let share = share_budget(jobs, guard.job, items).await?;
    Ok(json!({ "share": share }))
}

struct CloseOnDrop<'jobs> {
    jobs: &'jobs OpenJobs,
    job: JobId,
}

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.jobs.close(self.job);
    }
}

async fn share_budget(jobs: &OpenJobs, job: JobId, items: u32) -> Result<i64, Error> {
    let lease = jobs.leases()[&job].clone();
    let row = lease.lock().await.query_one("select 1000 / $1::int8", &[&i64::from(items)]).await?;
    Ok(row.get(0))
}

type JobId = u64;
type SharedLease = Arc<tokio::sync::Mutex<Lease>>;

#[derive(Default)]
pub(crate) struct OpenJobs {
    leases: Mutex<HashMap<JobId, SharedLease>>,
    opened: AtomicU64,
}

impl OpenJobs {
    fn open(&self, lease: Lease) -> JobId {
        lease.label("GET /job");
        let job = self.opened.fetch_add(1, Ordering::Relaxed);
        self.leases().insert(job, Arc::new(lease.into()));
        job
    }

    fn close(&self, job: JobId) {
        self.leases().remove(&job);
    }

    fn leases(&self) -> MutexGuard<'_, HashMap<JobId, SharedLease>> {
        self.leases.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The line on which the leaking handler borrows, as `file:line` and as text. It comes from the source
/// and not from the pool, so that the lab can tell whether the pool names the right one.
pub fn leaking_line() -> (String, &'static str) {
    let mut from_the_bug_on =
        include_str!("jobs.rs").lines().zip(1..).skip_while(|(text, _)| !text.contains("fn leaky"));
    let (text, number) = from_the_bug_on.find(|(text, _)| text.contains("acquire()")).expect("the handler borrows");
    (format!("{}:{number}", file!()), text.trim())
}
