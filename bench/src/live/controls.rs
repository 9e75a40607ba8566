//! The markup of the exercise: the faults, their goals, the levers and the runs.
//!
//! A control's id is the name that the script posts.

use maud::{Markup, html};
use tokio::time::Instant;

use super::faults::{FAULTS, Fault, PING, QUICK};
use super::history::WINDOW;
use super::levers::Lever;
use super::runs::{ENOUGH, Run, SETTLES_AFTER};
use super::session::Session;
use crate::report::units::{percent, time};
use crate::report::{Table, Verdict};

fn title(session: &Session, fault: &Fault) -> String {
    let mut lettered = session.shuffled.iter().flatten().zip('A'..);
    lettered.find(|(it, _)| it.name == fault.name).map_or(fault.title.into(), |(_, letter)| format!("Fault {letter}"))
}

pub(super) fn faults(session: &Session) -> Markup {
    html! {
        @for fault in session.shuffled.clone().unwrap_or_else(|| FAULTS.iter().collect()) {
            @let is_on = session.load.has(fault);
            button type="button" id=(fault.name) value=(if is_on { "off" } else { "on" }) aria-pressed=(is_on) {
                (title(session, fault))
            }
        }
        label { input #hide-names type="checkbox" autocomplete="off" checked[session.shuffled.is_some()]; " Hide names" }
    }
}

fn verdict(run: &Run, is_met: bool) -> (Verdict, &'static str) {
    match (run.is_judged(), is_met) {
        (false, _) => (Verdict::Inconclusive, "measuring"),
        (true, true) => (Verdict::Pass, "✓ met"),
        (true, false) => (Verdict::Fail, "✗ not met"),
    }
}

pub(super) fn goals(session: &Session) -> Markup {
    let Some(run) = session.run() else {
        return html! {
            p { b { "Start a fault above." } " It comes with a goal. Then look for the lever that meets it." }
            small { "No load is running. A leak stays until the pool is restarted." }
        };
    };
    html! {
        @for fault in &run.faults {
            @let ((mood, words), goal) = (verdict(run, run.meets(fault)), fault.goal);
            div id={ "goal-" (fault.name) } {
                span.badge.(mood) { (words) } " "
                b { "Goal: answer " (percent(ENOUGH)) " of /" (goal.route.name()) " within " (time(goal.patience)) "." }
                " Now " (run.answered(Some(goal)).map_or("none".into(), percent)) "."
                small {
                    (title(session, fault))
                    @if session.shuffled.is_none() { ": " (fault.story) " Read docs/course/" (fault.lesson) "." }
                }
            }
        }
    }
}

/// Each lever is refreshed alone, so that moving one does not wipe what is being typed in the next.
pub(super) fn levers(session: &Session) -> Markup {
    html! {
        @for lever in Lever::ALL {
            @let ([name, title, meaning], value) = (lever.words(), lever.value(&session.levers));
            label.lever id={ "lever-" (name) } title=(lever.allowed()) data-live {
                span { (title) " " small { (meaning) } }
                @match lever {
                    Lever::Fix(_) => input id=(name) type="checkbox" autocomplete="off" checked[value == "on"];,
                    Lever::Order => select id=(name) autocomplete="off" {
                        @for order in ["adaptive", "fifo"] { option selected[value == order] { (order) } }
                    },
                    _ => input id=(name) type="text" value=(value) autocomplete="off" autocapitalize="off";,
                }
                code { (lever.rust(&session.levers)) }
            }
        }
        p {
            button #restart type="button" title="A new pool, with the same levers and faults" { "Restart the pool" }
            button #put-back type="button" title="No faults, the first settings, and a new pool" { "Put all back" }
        }
    }
}

pub(super) fn runs(session: &Session) -> Markup {
    let gauges = ["Active", "Idle", "Total", "Waiting"];
    let figures = ["Acquire p99", "Request p99", "Answered", "/fast", "/ping"];
    let mut table = Table::new(["Run", "Goal"].iter().chain(&gauges).chain(&figures));
    for run in &session.runs {
        let faults = Vec::from_iter(run.faults.iter().map(|fault| title(session, fault))).join(" + ");
        let moved = Lever::ALL.into_iter().filter(|lever| lever.value(&run.levers) != lever.value(&session.flags));
        let moved = moved.map(|lever| match lever {
            Lever::Fix(_) => format!(", {}", lever.words()[1].to_lowercase()),
            _ => format!(", {} {}", lever.words()[1].to_lowercase(), lever.value(&run.levers)),
        });
        let (mood, words) = verdict(run, run.faults.iter().all(|fault| run.meets(fault)));
        let name = [format!("{}. {faults}{}", run.number, String::from_iter(moved)), words.into()];
        let gauges =
            [run.status.active, run.status.idle, run.status.total, run.status.waiting].map(|it| it.to_string());
        let times = [run.acquire_p99, run.request_p99()].map(|it| it.map(time).unwrap_or_default());
        let shares =
            [None, Some(&QUICK), Some(&PING)].map(|crowd| run.answered(crowd).map(percent).unwrap_or_default());
        table.row(name.into_iter().chain(gauges).chain(times).chain(shares)).mark(1, mood);
    }
    html! {
        @if !session.runs.is_empty() { (table.to_html()) }
        small {
            "Each change starts a run, which is judged after " (time(SETTLES_AFTER)) ". A lever also restarts the pool, "
            "under the same clients. The figures cover a run's last " (time(WINDOW)) ", and p99 is the time that 99 in "
            "100 stayed within. /fast is one quick query, and /ping needs no connection."
            @if session.run().is_some() {
                " Untouched, the load stops in " (session.load_ends.duration_since(Instant::now()).as_secs()) " s."
            }
        }
    }
}
