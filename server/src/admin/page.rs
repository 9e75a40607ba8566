//! The live page. maud escapes whatever is spliced in, so SQL and labels stay text.

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use pgweir::Cause;

use super::history::{WINDOW, Waits};
use super::{Gauges, HolderView};
use crate::App;
use crate::reply::Failure;

pub(super) fn whole(app: &App) -> Result<Markup, Failure> {
    Ok(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "pgweir: the pool, live" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script src="refresh.js" defer {}
            }
            body {
                h1 { "The pool, live" }
                label { input #paused type="checkbox"; " Pause" } " "
                span #offline .badge.fail hidden {}
                main #readings { (readings(app)?) }
                footer {
                    "As data: " @for path in ["gauges", "holders", "metrics"] { a href=(path) { "/" (path) } " " }
                }
            }
        }
    })
}

/// The part that the page fetches again every second.
pub(super) fn readings(app: &App) -> Result<Markup, Failure> {
    let holders = HolderView::all(app);
    Ok(html! {
        (diagnosis(app))
        (tiles(app))
        figure { (PreEscaped(app.history.chart().to_svg()?)) }
        h2 { "Holders, oldest first" }
        @if holders.is_empty() {
            p { "No lease is out." }
        } @else {
            div.scrolls { table #holders {
                thead { tr { @for title in HolderView::COLUMNS { th { (title) } } } }
                tbody { @for holder in &holders { tr { @for cell in holder.cells() { td { (cell) } } } } }
            } }
        }
    })
}

fn diagnosis(app: &App) -> Markup {
    if app.settings.hide_diagnosis {
        return html! { p #diagnosis { span.badge.inconclusive { "hidden" } " The diagnosis is yours to make." } };
    }
    let diagnosis = app.pool.diagnose();
    let mood = match diagnosis.cause {
        Cause::Healthy => "pass",
        Cause::Unknown => "inconclusive",
        _ => "fail",
    };
    html! {
        p #diagnosis { span class={ "badge " (mood) } { (diagnosis.cause) } " " (diagnosis) }
        p { small { (diagnosis.cause.lever()) } }
        @for advice in app.pool.advice() { p { span.badge.inconclusive { "advice" } " " (advice) } }
    }
}

fn tiles(app: &App) -> Markup {
    let gauges = Gauges::read(app);
    let waits = app.history.recent_waits();
    let wait = |read: fn(Waits) -> Duration| waits.map_or("none".into(), |waits| format!("{:.1?}", read(waits)));
    let tiles = [
        ("active", gauges.active.to_string()),
        ("idle", gauges.idle.to_string()),
        ("total", format!("{} of {}", gauges.total, gauges.max_size)),
        ("waiting", gauges.waiting.to_string()),
        ("turned away so far", (gauges.timed_out + gauges.refused).to_string()),
        ("busy workers", format!("{} of {}", gauges.workers_busy, app.settings.workers)),
        ("queued for a worker", gauges.workers_queued.to_string()),
        (&format!("wait p50, last {WINDOW:?}"), wait(|waits| waits.p50)),
        (&format!("wait p99, last {WINDOW:?}"), wait(|waits| waits.p99)),
        ("failed connects so far", gauges.connect_failures.to_string()),
    ];
    html! { div.tiles { @for (name, value) in tiles { div { small { (name) } b { (value) } } } } }
}
