//! Tells the learner where they are: which steps are done, what is wrong, and what to read next.

use anyhow::Result;
use console::style;

use crate::steps::{STEPS, Step};
use crate::{Examiner, Outcome};

const WIDTH: usize = 100;

/// Tests each step in turn, up to the first that fails. `solution` is the solution's stage, if it is the subject.
pub(crate) fn all_steps(examiner: &Examiner, solution: Option<usize>) -> Result<bool> {
    for step in &STEPS[..solution.unwrap_or(STEPS.len())] {
        if !report(step, &examiner.examine(step)?, 1) {
            return Ok(false);
        }
    }
    if solution.is_none() {
        println!("\nYour pool passes every step. Now put it beside pgweir under load:\n");
        println!("  Read  docs/workshop/lab.md\n  Run   make workshop ARGS=--lab");
    }
    Ok(true)
}

pub(crate) fn one_step(examiner: &Examiner, number: usize) -> Result<bool> {
    let step = &STEPS[number - 1];
    Ok(report(step, &examiner.examine(step)?, step.tests.len()))
}

/// Whether the pool passes the steps up to this one. If not, it says why, in a sentence that starts with `who_needs`.
pub(crate) fn has_finished(examiner: &Examiner, last: usize, who_needs: &str) -> Result<bool> {
    for step in &STEPS[..last] {
        let outcomes = examiner.examine(step)?;
        if outcomes.iter().any(|outcome| outcome.fault.is_some()) {
            println!("{who_needs} a pool that has finished step {last}. Add --solution to use the solution's.\n");
            return Ok(report(step, &outcomes, 1));
        }
    }
    Ok(true)
}

/// Prints how a step went, with this many of its failures explained. Returns whether it passed.
fn report(step: &Step, outcomes: &[Outcome], explained: usize) -> bool {
    let Step { number, title, goal, page, .. } = step;
    let failures = Vec::from_iter(outcomes.iter().filter_map(|outcome| Some((outcome, outcome.fault.as_ref()?))));
    let tally = format!("{} of {} tests pass", outcomes.len() - failures.len(), outcomes.len());
    if failures.is_empty() {
        println!("{}  Step {number}: {title} ({tally})", style("done").green());
        return true;
    }

    println!("{}  {} ({tally})\n", style("NEXT").yellow().bold(), style(format!("Step {number}: {title}")).bold());
    println!("{}\n", paragraph(&format!("Goal: {goal}"), 2));
    for outcome in outcomes {
        let mark = if outcome.fault.is_some() { style("FAIL").red() } else { style("ok  ").green() };
        println!("  {mark}  {}", outcome.name);
    }
    for (outcome, fault) in failures.iter().take(explained) {
        println!("\n  {}\n{}", style(format!("Why \"{}\" fails:", outcome.name)).bold(), paragraph(fault, 4));
        if !outcome.printed.is_empty() {
            println!("\n  The pool printed:\n{}", textwrap::indent(outcome.printed.trim_end(), "    "));
        }
    }
    println!("\n  Read   docs/workshop/steps/{page}");
    println!("  Edit   docs/workshop/yours/pool.rs, then run make workshop again");
    println!("  Stuck  make workshop ARGS=\"--hint {number}.1\"");
    // A step that is partly passed may be one that a later step's code has broken.
    if failures.len() < outcomes.len() && *number < STEPS.len() {
        println!("  Later  If you had finished this step and are on step N, run make workshop ARGS=\"--step N\"");
    }
    println!("\nUntil this step passes, make ends with \"Error 1\".");
    false
}

fn paragraph(text: &str, indent: usize) -> String {
    textwrap::indent(&textwrap::fill(text, WIDTH - indent), &" ".repeat(indent))
}
