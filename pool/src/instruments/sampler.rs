//! Looks at a pool ten times a second while it is in use, and logs what needs attention.
//!
//! One look can mislead: a pool that deadlocks on nested acquires runs SQL for a moment after each round of
//! timeouts. And only somebody outside a blocked runtime can see that its replies lie unread.

use std::sync::Weak;
use std::time::Duration;

use pgweir_engine::{Place, RetireReason};
use tracing::Span;

use super::Instruments;
use super::holder::Origin;
use super::snapshot::LeaseView;
use crate::connector::Engine;
use crate::pg::error::Rounded;
use crate::pg::log::log;

/// Often enough to have a few samples by the first short timeout, and too seldom to cost anything.
const INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn start(engine: Weak<Engine>) {
    let Some(pool) = engine.upgrade() else { return };
    pool.spawn(Place::Background, async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if engine.upgrade().is_none_or(|engine| !sample(&engine)) {
                break;
            }
        }
    });
}

/// Returns whether to go on.
fn sample(engine: &Engine) -> bool {
    let (instruments, mut snapshot) = (&engine.connector.instruments, engine.snapshot());
    if snapshot.leases.len() + snapshot.waiters.len() == 0 && snapshot.recent.sums.returned == 0 {
        // A caller who came just before the flag was cleared has started no sampler, so look once more.
        engine.with_observer(|recorder| recorder.is_sampled = false);
        let status = engine.status();
        return status.active + status.waiting > 0
            && !engine.with_observer(|it| std::mem::replace(&mut it.is_sampled, true));
    }
    for lease in
        snapshot.leases.iter_mut().filter(|lease| lease.busy_since.is_some() && lease.monitor.has_unread_reply())
    {
        lease.reply_seen.get_or_insert(snapshot.now);
        lease.monitor.note_reply_at(snapshot.now.0);
    }
    instruments.add_sample(&snapshot);
    for (lease, overdue_at_site) in engine.with_observer(|recorder| recorder.mark_overdue(&snapshot.leases)) {
        let holder = lease.holder();
        log!(
            warn,
            parent: &span_of(lease),
            pool = &*instruments.name,
            site = %Origin::line(holder.site),
            label = holder.label.as_deref(),
            backend_pid = holder.backend_pid,
            last_statement = holder.last_statement.as_deref(),
            overdue_at_site,
            "possible leak: a connection borrowed at {} has run no SQL for {} ({})",
            lease.origin,
            Rounded(holder.quiet_for),
            holder.activity,
        );
    }
    true
}

pub(super) fn log_taken_back(instruments: &Instruments, lease: &LeaseView, reason: RetireReason) {
    log!(
        warn,
        parent: &span_of(lease),
        pool = &*instruments.name,
        site = %Origin::line(lease.origin.site),
        label = lease.origin.label.as_deref(),
        backend_pid = lease.monitor.backend_pid(),
        %reason,
        "ended the connection borrowed at {}, still out after {}",
        lease.origin,
        Rounded(lease.age().duration()),
    );
}

fn span_of(lease: &LeaseView) -> Span {
    lease.context.upgrade().map_or_else(Span::none, |context| context.span.clone())
}
