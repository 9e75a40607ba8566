//! Everything that the engine logs, with the level and wording of each.

use std::fmt::Display;
use std::sync::Arc;

use tracing::{debug, info, warn};

use super::diagnosis::{Rounded, Shortage};
use super::holder::{Holder, Line, Site};
use super::metrics::RetireReason;
use crate::time::Span;

const TARGET: &str = "pgweir";

pub(crate) enum Event<E> {
    Opened {
        took: Span,
    },
    /// An outage is one warning. The retries after the `first` are only detail.
    ConnectFailed {
        error: E,
        first: bool,
    },
    Retired {
        reason: RetireReason,
    },
    Shortage(Arc<Shortage<E>>),
    LeakSuspected {
        holder: Holder,
        overdue_at_site: usize,
    },
    LeakReturned {
        site: Site,
        held: Span,
    },
    TakenBack {
        holder: Holder,
        reason: RetireReason,
    },
}

impl<E: Display> Event<E> {
    pub fn log(&self, pool: &str) {
        match self {
            Self::Opened { took } => debug!(target: TARGET, pool, took = ?took.duration(), "opened a connection"),
            Self::ConnectFailed { error, first: true } => warn!(target: TARGET, pool, %error, "could not connect"),
            Self::ConnectFailed { error, first: false } => debug!(target: TARGET, pool, %error, "could not connect"),
            Self::Retired { reason } => debug!(target: TARGET, pool, %reason, "retired a connection"),
            Self::Shortage(shortage) => warn!(target: TARGET, pool, "turning callers away: {shortage}"),
            Self::LeakSuspected { holder, overdue_at_site } => warn!(
                target: TARGET,
                pool,
                site = %Line(holder.site),
                label = holder.label.as_deref(),
                backend_pid = holder.backend_pid,
                last_statement = holder.last_statement.as_deref(),
                overdue_at_site,
                "possible leak: a connection borrowed at {} has run no SQL for {} ({})",
                Line(holder.site),
                Rounded(holder.quiet_for),
                holder.activity,
            ),
            Self::LeakReturned { site, held } => info!(
                target: TARGET,
                pool,
                site = %Line(site),
                "the connection borrowed at {} came back after {}",
                Line(site),
                Rounded(held.duration()),
            ),
            Self::TakenBack { holder, reason } => warn!(
                target: TARGET,
                pool,
                site = %Line(holder.site),
                label = holder.label.as_deref(),
                backend_pid = holder.backend_pid,
                %reason,
                "ended the connection borrowed at {}, still out after {}",
                Line(holder.site),
                Rounded(holder.age),
            ),
        }
    }
}
