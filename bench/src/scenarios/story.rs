//! `lab`: the scenarios in one report, from the headline figures to the lessons.

use anyhow::{Result, anyhow};

use super::hold::Hold;
use super::leak::Leak;
use super::locks::Locks;
use super::size::Size;
use super::stale::Stale;
use super::starve::Starve;
use super::storm::Storm;
use super::{Common, Findings, Scenario, with_flags};
use crate::harness::{Lab, Run, charts, tables};
use crate::progress::say;
use crate::report::{Report, Table};

/// The flags of `lab`.
#[derive(clap::Args)]
pub struct Story {
    /// Flags for starve, in one word: --starve="--workers 30 --duration 10s"
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    starve: String,
    /// Flags for leak
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    leak: String,
    /// Flags for size
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    size: String,
    /// Flags for stale
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    stale: String,
    /// Flags for hold
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    hold: String,
    /// Flags for locks
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    locks: String,
    /// Flags for storm
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    storm: String,
    #[command(flatten)]
    common: Common,
}

/// A scenario whose flags have been read, so that a typo in the last is not found minutes into the first.
struct Chapter<S> {
    name: &'static str,
    scenario: S,
}

impl<S: Scenario> Chapter<S> {
    fn new(name: &'static str, flags: &str) -> Result<Self> {
        let complaint =
            |error: clap::Error| anyhow!("in --{name}: {}", error.to_string().trim_start_matches("error: ").trim_end());
        Ok(Self { name, scenario: with_flags(name, flags).map_err(complaint)? })
    }

    async fn run(&self, lab: &Lab) -> Result<(&'static str, Findings)> {
        say(format!("\n{}", self.name));
        Ok((self.name, self.scenario.run(lab).await?))
    }
}

impl Story {
    /// Runs the scenarios one after another on one database.
    pub async fn run(self) -> Result<Report> {
        let starve = Chapter::<Starve>::new("starve", &self.starve)?;
        let leak = Chapter::<Leak>::new("leak", &self.leak)?;
        let size = Chapter::<Size>::new("size", &self.size)?;
        let stale = Chapter::<Stale>::new("stale", &self.stale)?;
        let hold = Chapter::<Hold>::new("hold", &self.hold)?;
        let locks = Chapter::<Locks>::new("locks", &self.locks)?;
        let storm = Chapter::<Storm>::new("storm", &self.storm)?;
        let pools = [
            starve.scenario.largest_pool(),
            leak.scenario.largest_pool(),
            size.scenario.largest_pool(),
            stale.scenario.largest_pool(),
            hold.scenario.largest_pool(),
            locks.scenario.largest_pool(),
            storm.scenario.largest_pool(),
        ];
        let lab = self.common.open_lab(pools.into_iter().fold(0, usize::max)).await?;
        let chapters = [
            starve.run(&lab).await?,
            leak.run(&lab).await?,
            size.run(&lab).await?,
            stale.run(&lab).await?,
            hold.run(&lab).await?,
            locks.run(&lab).await?,
            storm.run(&lab).await?,
        ];

        let named = |(chapter, findings): &(&str, Findings)| -> Vec<Run> {
            findings.runs.iter().map(|run| Run { name: format!("{chapter} {}", run.name), ..run.clone() }).collect()
        };
        let is_headline = |run: &Run| run.name.ends_with("before") || run.name.ends_with("after");
        let headline: Vec<_> = chapters[..2].iter().flat_map(named).filter(is_headline).collect();
        let mut report = Report::new("An exhausted pool: its causes and their cures");
        open(&mut report, &headline)?;
        report.summary("runs", Vec::from_iter(chapters.iter().flat_map(named).map(|run| run.summary())));

        let mut levers = Table::new(["Scenario", "Lever", "What it did here"]);
        for (name, findings) in chapters {
            levers.row([name, findings.lever, &findings.result]);
            report.section(name, findings.into_report(&lab)?);
        }
        report.heading("Which lever fixed what").table(levers).text(
            "A pool serves its size divided by the hold time, and it is tempting to reach for the size whenever it \
             runs dry. That is right only while the database has capacity to spare; past that, more connections move \
             the queue into the database. An acquire timeout adds no capacity, but it decides who suffers. The \
             order of the queue decides whether the work is done for someone who is still waiting. Lifetime \
             and validation deal with connections that are there in name only. A shorter hold is the one lever that \
             adds capacity for nothing.",
        );
        report.text(
            "For a leak, a bigger pool is the wrong instinct. The pool is not too small for its load: it loses \
             connections at a steady rate, so any size runs out, after size / leak rate. Doubling it buys as long \
             again, which can be just enough to pass a load test or last until the next deployment, and meanwhile each \
             lost lease keeps a backend and whatever locks it had. Only a release on every path brings the rate to \
             zero.",
        );
        Ok(report)
    }
}

/// Starvation and the leak side by side, since they look alike until the load ends.
fn open(report: &mut Report, headline: &[Run]) -> Result<()> {
    let broken: Vec<_> = headline.iter().filter(|run| run.name.ends_with("before")).collect();
    let still_out = |run: &Run| format!("{} of its {}", run.settled().active, run.settings.pool);
    report.finding(
        format!(
            "Once every request had ended, the starved pool had {} connections still out, and the leaking pool {}.",
            still_out(broken[0]),
            still_out(broken[1]),
        ),
        "Exhausted pools look alike at the peak but run dry for different reasons, so each one below has its \
         own cure, and for none of them was it a bigger pool.",
    );
    let caption = "Both have every connection active and a queue. A starved pool drains, and a leaking one stays full.";
    report.chart("lab", caption, &charts::timeline("Starvation beside a leak", &broken))?;
    report.text(
        "In starve, slow queries take every connection. In leak, an error path keeps its connection. Each ran before \
         its fix and after it, and has a section below.",
    );
    report.table(tables::headline(headline).done()).text(tables::HEADLINE_TERMS);
    Ok(())
}
