//! The live page. maud escapes whatever is spliced in, so SQL and labels stay text.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use pgweir::{Cause, Diagnosis};
use tokio::time::Instant;

use super::experiments::{EXPERIMENTS, LASTS, Progress};
use super::history::{WINDOW, Waits};
use super::investigator::Answer;
use super::{Gauges, HolderView, PUT_BACK, drawing};
use crate::App;
use crate::instance::Instance;
use crate::reply::Failure;

pub(super) async fn whole(app: &App) -> Result<Markup, Failure> {
    // Whoever is to work the fault out gets no button that ends it, and is not told which bug is on.
    let is_mystery = app.settings.hide_diagnosis;
    let settings = app.settings.describe().into_iter().filter(|(flag, _)| !(is_mystery && *flag == "bug"));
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
                p #notice role="alert" hidden {}
                header {
                    h1 { "The pool, live" }
                    button #ask type="button" title="Calls pool.investigate()" { "Who blocks the holders?" }
                    label { input #paused type="checkbox" autocomplete="off"; " Pause" }
                }
                @if !is_mystery {
                    fieldset #buttons aria-label="Experiments" {
                        @for experiment in &EXPERIMENTS { button value=(experiment.name) { (experiment.button) } }
                        button value=(PUT_BACK) { "Put the pool back" }
                    }
                    p #refusal .fail role="alert" hidden {}
                }
                main { (readings(app).await?) }
                h2 { "Settings" }
                p #settings { @for (flag, value) in settings { code { "--" (flag) " " (value) } " " } }
                footer {
                    "As data: " @for path in ["gauges", "holders", "metrics"] { a href=(path) { "/" (path) } " " }
                }
            }
        }
    })
}

/// The sections that the page fetches again every second. Its script matches them by id, so each is always there.
pub(super) async fn readings(app: &App) -> Result<Markup, Failure> {
    let (progress, instance) = (app.experiments.progress().await, app.current.get());
    let (diagnosis, holders) = (instance.pool.diagnose(), instance.pool.holders());
    Ok(html! {
        @if !app.settings.hide_diagnosis { section #experiment { (experiment(app, progress.as_deref())) } }
        section #diagnosis { (explain(app, &instance, &diagnosis)) }
        section #pool { (drawing::pool(app, diagnosis.status, holders.clone())) }
        section #gauges { (tiles(app)) }
        section #history {
            h2 { "The last five minutes" }
            figure { (PreEscaped(app.history.chart().to_html()?)) }
        }
        section #holders {
            h2 { "Holders, oldest first" }
            (table(&Vec::from_iter(holders.into_iter().map(HolderView::from))))
        }
    })
}

fn experiment(app: &App, progress: Option<&Progress>) -> Markup {
    let Some(Progress { experiment, clients, ends, succeeded, failed }) = progress else {
        return html! {
            p { b { "Press a button to load the pool for " (LASTS.as_secs()) " s," } " and watch who holds its connections." }
            small { "Each button starts from a new pool, as a restart would, so the counts start again too." }
        };
    };
    let left = ends.saturating_duration_since(Instant::now());
    html! {
        p data-running=(experiment.name) { b { "Watch for: " } (experiment.watch_for) }
        small {
            @if left.is_zero() { "The load has ended" } @else { (clients) " clients, " (left.as_secs()) " s left" }
            ". " (succeeded.load(Relaxed)) " requests succeeded and " (failed.load(Relaxed)) " failed."
            @if app.settings.workers.get() as usize <= app.settings.pool {
                " With no more --workers than --pool, requests queue for a worker and the pool may not run dry."
            }
        }
    }
}

fn explain(app: &App, instance: &Instance, diagnosis: &Diagnosis) -> Markup {
    let mood = match diagnosis.cause {
        Cause::Healthy => "pass",
        Cause::Unknown => "inconclusive",
        _ => "fail",
    };
    html! {
        @if app.settings.hide_diagnosis {
            p { span.badge.inconclusive { "hidden" } " The diagnosis is yours to make: " (diagnosis.evidence()) }
        } @else {
            p { span #cause .badge.(mood) { (diagnosis.cause) } " " (diagnosis) }
            @if diagnosis.cause == Cause::Healthy {
                small { "This is pool.diagnose(). Nobody is kept waiting, and no lease looks lost." }
            } @else {
                small { "What helps: " (diagnosis.cause.lever()) }
            }
            @for advice in instance.pool.advice() { p { span.badge.inconclusive { "advice" } " " (advice) } }
        }
        @if let Some(error) = instance.pool.connect_error() {
            p { span.badge.inconclusive { "last connect error" } " " (error) }
        }
        @if let Some(Answer { at, text }) = instance.investigator.latest() {
            p #investigation { span.badge.inconclusive { "the server said, " (at.elapsed().as_secs()) " s ago" } " " (text) }
        }
    }
}

fn tiles(app: &App) -> Markup {
    let gauges = Gauges::read(app);
    let waits = app.history.recent_waits();
    let wait = |read: fn(Waits) -> Duration| waits.map_or("none".into(), |waits| format!("{:.1?}", read(waits)));
    let tiles = [
        ("active", gauges.active.to_string(), "connections that are leased"),
        ("idle", gauges.idle.to_string(), "open, and free to lend"),
        ("total", format!("{} of {}", gauges.total, gauges.max_size), "open, of the most allowed"),
        ("waiting", gauges.waiting.to_string(), "requests in the pool's queue"),
        ("connecting", gauges.connecting.to_string(), "connects in flight"),
        ("busy workers", format!("{} of {}", gauges.workers_busy, app.settings.workers), "requests being handled"),
        ("wait p50", wait(|waits| waits.p50), &format!("median acquire, last {WINDOW:?}")),
        ("wait p99", wait(|waits| waits.p99), "99 in 100 took no longer"),
        ("turned away", (gauges.timed_out + gauges.refused).to_string(), "timeout or full queue, so far"),
        ("failed connects", gauges.connect_failures.to_string(), "with the retries, so far"),
    ];
    html! { @for (name, value, meaning) in tiles { div { (name) " " b { (value) } small { (meaning) } } } }
}

fn table(holders: &[HolderView]) -> Markup {
    html! {
        @if holders.is_empty() {
            p { "No lease is out." }
        } @else {
            table.records {
                thead { tr { @for title in HolderView::COLUMNS { th { (title) } } } }
                tbody {
                    @for holder in holders {
                        tr {
                            @for (cell, title) in holder.cells().iter().zip(HolderView::COLUMNS) {
                                td.prose data-title=(title) { (cell) }
                            }
                        }
                    }
                }
            }
            small {
                "Age is how long the lease has been out, and In SQL the part of that spent waiting on the database. "
                "Backend is the connection's pid in pg_stat_activity."
            }
        }
    }
}
