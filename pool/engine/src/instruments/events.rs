//! What the transitions log, with the level and wording of each.

use tracing::{debug, info, warn};

use super::LOG_TARGET as TARGET;
use super::holder::{Origin, Rounded};
use super::snapshot::LeaseView;
use crate::borrower::Borrower;
use crate::connector::{Poolable, RetireReason};
use crate::time::Nanos;

/// Where there is a `first`, it gets a warning and its repeats are only detail.
pub(crate) enum Event<T: Poolable> {
    Opened { took: Nanos },
    ConnectFailed { error: T::Error, first: bool },
    CleanFailed { error: T::Error, first: bool },
    Retired { reason: RetireReason },
    LeakSuspected { lease: LeaseView<T::Watch>, overdue_at_site: usize },
    LeakReturned { borrower: Borrower, held: Nanos },
    TakenBack { lease: LeaseView<T::Watch>, reason: RetireReason },
}

impl<T: Poolable> Event<T> {
    pub fn log(&self, pool: &str) {
        const UNCLEAN: &str = "a connection could not be made ready for its next borrower, and was retired";
        match self {
            Self::Opened { took } => debug!(target: TARGET, pool, took = ?took.duration(), "opened a connection"),
            Self::ConnectFailed { error, first: true } => warn!(target: TARGET, pool, %error, "could not connect"),
            Self::ConnectFailed { error, first: false } => debug!(target: TARGET, pool, %error, "could not connect"),
            Self::CleanFailed { error, first: true } => warn!(target: TARGET, pool, %error, "{UNCLEAN}"),
            Self::CleanFailed { error, first: false } => debug!(target: TARGET, pool, %error, "{UNCLEAN}"),
            Self::Retired { reason } => debug!(target: TARGET, pool, %reason, "retired a connection"),
            Self::LeakSuspected { lease, overdue_at_site } => {
                let holder = lease.holder();
                warn!(
                    target: TARGET,
                    parent: &lease.loan.borrower.span(),
                    pool,
                    site = %Origin::line(holder.site),
                    label = holder.label.as_deref(),
                    backend_pid = holder.backend_pid,
                    last_statement = holder.last_statement.as_deref(),
                    overdue_at_site,
                    "possible leak: a connection borrowed at {} has run no SQL for {} ({})",
                    holder.origin(),
                    Rounded(holder.quiet_for),
                    holder.activity,
                );
            }
            Self::LeakReturned { borrower, held } => info!(
                target: TARGET,
                pool,
                site = %Origin::line(borrower.site),
                "the connection borrowed at {} came back after {}",
                Origin::of(borrower),
                Rounded(held.duration()),
            ),
            Self::TakenBack { lease, reason } => {
                let holder = lease.holder();
                warn!(
                    target: TARGET,
                    parent: &lease.loan.borrower.span(),
                    pool,
                    site = %Origin::line(holder.site),
                    label = holder.label.as_deref(),
                    backend_pid = holder.backend_pid,
                    %reason,
                    "ended the connection borrowed at {}, still out after {}",
                    holder.origin(),
                    Rounded(holder.age),
                );
            }
        }
    }
}
