//! The page, and its instruments. maud escapes whatever is spliced in, so SQL and labels stay text.
//!
//! The script fetches the page again every second, and swaps in each element that is marked `data-live`.

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use pgweir::{Cause, Diagnosis};
use pgweir_server::{Answer, HolderView, Settings};

use super::history::{WINDOW, Waits};
use super::session::Session;
use super::{controls, drawing};
use crate::diagnosis::mystery::signs;
use crate::report::Table;
use crate::report::units::time;

const ANSWER_SHOWN_FOR: Duration = Duration::from_secs(15);

pub(super) fn whole(session: &Session) -> Result<Markup, pgweir_chart::Error> {
    let app = &session.app;
    // Whoever is to work the fault out gets no control that ends it.
    let has_controls = !app.settings.hide_diagnosis;
    let is_named = has_controls && session.shuffled.is_none();
    let (diagnosis, holders) = (app.pool.diagnose(), app.pool.holders());
    let mut table = Table::new(HolderView::COLUMNS);
    for holder in &holders {
        table.row(HolderView::from(holder.clone()).cells());
    }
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
                div #notices { p #refusal role="alert" hidden {} p #notice role="alert" hidden {} }
                header {
                    h1 { "The pool, live" }
                    button #ask type="button" title="Calls pool.investigate()" { "Who blocks the holders?" }
                    label { input #paused type="checkbox" autocomplete="off"; " Pause" }
                }
                p #intro {
                    "A " b { "pool" } " keeps a few database connections open. A request takes one of the server's "
                    "workers, " b { "acquires" } " a connection, and holds that " b { "lease" } " until it gives it "
                    "back. When all are leased, requests wait. The course starts at docs/course/README.md."
                }
                form #controls {
                    @if has_controls {
                        fieldset #faults data-live aria-label="Faults" { (controls::faults(session)) }
                        section #goals data-live { (controls::goals(session)) }
                        fieldset #levers aria-label="Levers" { (controls::levers(session)) }
                    }
                    section #diagnosis data-live { (explain(session, &diagnosis, is_named)) }
                    section #connections data-live { (drawing::pool(app, diagnosis.status, holders.clone())) }
                    @if has_controls { section #runs data-live { (controls::runs(session)) } }
                }
                section #gauges data-live { (tiles(session)) }
                section #history data-live {
                    h2 { "The last five minutes" }
                    figure { (PreEscaped(session.history.chart().to_html()?)) }
                }
                section #holders data-live {
                    h2 { "Holders, oldest first" }
                    @if is_named { p { "pool.diagnose() in full: " (diagnosis) } }
                    @if holders.is_empty() { p { "No lease is out." } } @else { (table.to_html()) }
                    small {
                        "Age is how long the lease has been out, and In SQL the part of that spent waiting on the "
                        "database. Backend is the connection's pid in pg_stat_activity."
                    }
                }
                h2 { "Settings" }
                p #settings data-live { @for flag in flags(&app.settings) { code { (flag) } " " } }
                footer {
                    "As data: " @for path in ["gauges", "holders", "metrics"] { a href=(path) { "/" (path) } " " }
                }
            }
        }
    })
}

/// The settings as they would be typed. One that is unset has no flag, and a hidden diagnosis hides the bugs.
fn flags(settings: &Settings) -> impl Iterator<Item = String> {
    let set = settings.describe().into_iter().filter(|(_, value)| value != "none" && value != "default");
    let shown = set.filter(|(flag, _)| !(settings.hide_diagnosis && *flag == "bug"));
    shown.map(|(flag, value)| format!("--{flag} {value}"))
}

fn explain(Session { app, candidates, .. }: &Session, diagnosis: &Diagnosis, is_named: bool) -> Markup {
    let cause = diagnosis.cause;
    let mood = match cause {
        Cause::Healthy => "pass",
        Cause::Unknown => "inconclusive",
        _ => "fail",
    };
    let is_current = |answer: &Answer| answer.cause == cause && answer.at.elapsed() < ANSWER_SHOWN_FOR;
    html! {
        @if is_named {
            p {
                "Diagnosis: " span #cause .badge.(mood) { (cause) }
                @if let Some(also) = diagnosis.also { " and " span.badge.fail { (also) } }
                ", since " (signs(cause))
            }
            @if cause != Cause::Healthy { small { "What often helps: " (cause.lever()) } }
            @for advice in app.pool.advice() { p { span.badge.inconclusive { "advice" } " " (advice) } }
        } @else {
            p { span.badge.inconclusive { "hidden" } " The diagnosis is yours to make: " (diagnosis.evidence()) }
        }
        @if !candidates.is_empty() {
            p { b { "It is one of these. Type its number in the terminal where you ran make mystery." } }
            ol #candidates { @for candidate in *candidates { li { (candidate) } } }
        }
        @if let Some(error) = app.pool.connect_error() {
            p { span.badge.inconclusive { "last connect error" } " " (error) }
        }
        @if let Some(Answer { at, text, .. }) = app.last_answer().filter(is_current) {
            p #investigation {
                span.badge.inconclusive { "the database said, " (at.elapsed().as_secs()) " s ago" } " " (text)
            }
        }
    }
}

fn tiles(Session { app, history, .. }: &Session) -> Markup {
    let gauges = app.gauges();
    let wait = |read: fn(Waits) -> Duration| history.recent_waits().map_or("none".into(), |waits| time(read(waits)));
    let tiles = [
        ("active", gauges.active.to_string(), "connections that are leased"),
        ("idle", gauges.idle.to_string(), "open, and free to lend"),
        ("total", format!("{} of {}", gauges.total, gauges.max_size), "open, of the most allowed"),
        ("waiting", gauges.waiting.to_string(), "requests in the pool's queue"),
        ("busy workers", format!("{} of {}", gauges.workers_busy, app.settings.workers), "requests being handled"),
        ("wait p50", wait(|waits| waits.p50), &format!("median acquire, last {WINDOW:?}")),
        ("wait p99", wait(|waits| waits.p99), "99 in 100 took no longer"),
        ("turned away", (gauges.timed_out + gauges.refused).to_string(), "timeout or full queue, so far"),
        ("reclaimed", gauges.closed_reclaimed.to_string(), "leases taken back, so far"),
        ("failed connects", gauges.connect_failures.to_string(), "with the retries, so far"),
    ];
    html! { @for (name, value, meaning) in tiles { div { (name) " " b { (value) } small { (meaning) } } } }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn the_settings_that_are_shown_can_be_typed_back_as_flags() {
        let parse = |flags: &str| Settings::try_parse_from(format!("server {flags}").split_whitespace()).unwrap();
        for typed in ["", "--bug leak,hold --slow-limit 2 --keepalive 1500us --max-lifetime 90m --idle-timeout off"] {
            let settings = parse(typed);
            assert_eq!(parse(&Vec::from_iter(flags(&settings)).join(" ")).describe(), settings.describe());
        }
    }
}
