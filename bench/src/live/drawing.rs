//! The pool as a picture: a box for each connection that it may have, and the queues beside them.

use std::iter::repeat_n;

use maud::{Markup, html};
use pgweir::{Activity, Holder, QueueMode, Status};
use pgweir_server::{App, Order};

const MOST_BOXES: usize = 40;
const MOST_DOTS: usize = 60;

/// `holders` is oldest first.
pub(super) fn pool(app: &App, status: Status, mut holders: Vec<Holder>) -> Markup {
    let boxes = status.max_size.min(MOST_BOXES);
    holders.truncate(boxes);
    // By backend and not by age, so that a connection keeps its place from one refresh to the next.
    holders.sort_by_key(|holder| holder.backend_pid);
    let others = repeat_n(("idle", "idle", "open and free"), status.idle)
        .chain(repeat_n(("upkeep", "maintenance", "being cleaned or pinged"), status.maintenance))
        .chain(repeat_n(("upkeep", "connecting", "a connect is in flight"), status.connecting))
        .chain(std::iter::repeat(("unopened", "not open", "opened when needed")));

    let order = match (status.queue_mode, app.settings.queue_order) {
        _ if 2 * status.waiting_at_limits > status.waiting => "Most are held back by the bulkhead.",
        (QueueMode::NewestFirst, _) => "For now, fresh waiters go first.",
        (_, Order::Adaptive) => "The route that holds the fewest goes first.",
        (_, Order::Fifo) => "Served in the order of arrival.",
    };
    html! {
        div.queues {
            (queue("for-worker", app.gauges().workers_queued, "queued for a worker", "Not yet at the pool."))
            (queue("for-connection", status.waiting, "waiting for a connection", order))
        }
        div {
            ul.boxes {
                @for holder in &holders { (leased(holder)) }
                @for (class, state, meaning) in others.take(boxes - holders.len()) {
                    li.(class) { b { (state) } small { (meaning) } }
                }
            }
            @if status.max_size > boxes {
                small { "Only " (boxes) " of " (status.max_size) " are drawn. The table below has every holder." }
            }
        }
    }
}

fn leased(holder: &Holder) -> Markup {
    let (class, state) = match (holder.waiting_at.is_some(), holder.activity) {
        (true, _) => ("nested", "waiting for another".to_owned()),
        (false, Activity::RunningSql) => ("in-sql", holder.activity.to_string()),
        (false, Activity::Idle) => ("held", "held, not in SQL".to_owned()),
        (false, activity) => ("held", activity.to_string()),
    };
    html! {
        li.(class) {
            b { (state) }
            span { (holder.label.as_deref().unwrap_or("no label")) }
            small { (holder.site.file().rsplit('/').next().unwrap_or_default()) ":" (holder.site.line()) }
            small { (format!("age {:.1}s, in SQL {:.1}s", holder.age.as_secs_f64(), holder.in_sql.as_secs_f64())) }
        }
    }
}

fn queue(class: &str, length: usize, name: &str, meaning: &str) -> Markup {
    html! {
        div.(class) {
            b { (length) " " (name) }
            small { (meaning) }
            span.dots aria-hidden="true" {
                @for _ in 0..length.min(MOST_DOTS) { i {} }
                @if length > MOST_DOTS { "…" }
            }
        }
    }
}
