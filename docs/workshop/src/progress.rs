//! Tells the learner where they are: which steps are done, what is wrong, and what to read next.

use std::ops::RangeInclusive;

use anyhow::Result;
use console::style;

use crate::{Examiner, Outcome, Step, Track};

const WIDTH: usize = 100;

/// Each method that tests returns whether all that it tested passed.
#[derive(Clone, Copy)]
pub(crate) struct Guide<'run> {
    pub examiner: &'run Examiner<'run>,
    pub track: &'static Track,
    pub is_watching: bool,
}

impl Guide<'_> {
    /// Tests each step in turn, and stops at the first that fails.
    pub fn steps_up_to(&self, last: usize) -> Result<bool> {
        self.in_turn(0..=last, 1)
    }

    /// The same, with every failure explained.
    pub fn these_steps(&self, places: RangeInclusive<usize>) -> Result<bool> {
        self.in_turn(places, usize::MAX)
    }

    /// Prints nothing unless a step fails, and then `why_it_matters` first.
    pub fn has_finished(&self, last: usize, why_it_matters: &str) -> Result<bool> {
        for step in &self.track.steps[..=last] {
            let outcomes = self.examiner.examine(step)?;
            if outcomes.iter().any(|outcome| outcome.fault.is_some()) {
                println!("{why_it_matters}\n");
                return Ok(self.report(step, &outcomes, 1));
            }
        }
        Ok(true)
    }

    pub fn point_to_lab(&self) {
        let Track { noun, lab_page, .. } = self.track;
        println!("\nYour {noun} passes every step. Now put it beside pgweir under load:\n");
        println!("  Read  docs/workshop/{lab_page}\n  Run   {}", self.track.command("--lab"));
    }

    fn in_turn(&self, places: RangeInclusive<usize>, explained: usize) -> Result<bool> {
        for step in &self.track.steps[places] {
            if !self.report(step, &self.examiner.examine(step)?, explained) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Prints how a step went, with this many of its failures explained.
    fn report(&self, step: &Step, outcomes: &[Outcome], explained: usize) -> bool {
        let Step { id, title, goal, .. } = step;
        let failures = Vec::from_iter(outcomes.iter().filter_map(|outcome| Some((outcome, outcome.fault.as_ref()?))));
        let tally = format!("{} of {} tests pass", outcomes.len() - failures.len(), outcomes.len());
        if failures.is_empty() {
            println!("{}  Step {id}: {title} ({tally})", style("done").green());
            return true;
        }

        println!("{}  {} ({tally})\n", style("NEXT").yellow().bold(), style(format!("Step {id}: {title}")).bold());
        println!("{}\n", paragraph(&format!("Goal: {goal}"), 2));
        for outcome in outcomes {
            let mark = if outcome.fault.is_some() { style("FAIL").red() } else { style("ok  ").green() };
            println!("  {mark}  {}", outcome.name);
        }
        for (outcome, fault) in failures.iter().take(explained) {
            println!("\n  {}\n{}", style(format!("Why \"{}\" fails:", outcome.name)).bold(), paragraph(fault, 4));
            let printed = format!("The {} printed:", self.track.noun);
            for (heading, lines) in [("The last messages on the wire:", &outcome.traffic), (&printed, &outcome.printed)]
            {
                if !lines.is_empty() {
                    println!("\n  {heading}\n{}", textwrap::indent(lines.trim_end(), "    "));
                }
            }
        }
        self.say_what_next(step, failures.len() < outcomes.len());
        false
    }

    fn say_what_next(&self, Step { id, page, .. }: &Step, is_partly_passed: bool) {
        let track = self.track;
        let again = if self.is_watching { "save it".to_owned() } else { format!("run {} again", track.command("")) };
        println!("\n  Read   docs/workshop/{}/{page}", track.pages);
        println!("  Edit   {}, then {again}", track.file());
        println!("  Stuck  {}", track.command(&format!("--hint {id}.1")));
        // A step that is partly passed may be one that a later step's code has broken.
        if is_partly_passed && track.steps.last().is_some_and(|last| last.id != *id) {
            println!("  Later  If you had finished this step and are on step N, run {}", track.command("--step N"));
        }
        if !self.is_watching {
            println!("\nUntil this step passes, make ends with \"Error 1\".");
        }
    }
}

fn paragraph(text: &str, indent: usize) -> String {
    textwrap::indent(&textwrap::fill(text, WIDTH - indent), &" ".repeat(indent))
}
