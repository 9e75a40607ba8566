//! The tables that every scenario has, with a column for each run.

use pgweir_server::Gauges;

use super::{Outcome, Run, quantile};
use crate::report::Table;
use crate::report::units::{number, time};

/// A table with a column for each run, built a row at a time.
pub struct SideBySide<'runs> {
    runs: Vec<&'runs Run>,
    table: Table,
}

impl<'runs> SideBySide<'runs> {
    /// A table with only its header.
    pub fn new(corner: &str, runs: impl IntoIterator<Item = &'runs Run>) -> Self {
        let runs: Vec<_> = runs.into_iter().collect();
        Self { table: Table::new([corner].into_iter().chain(runs.iter().map(|run| run.name.as_str()))), runs }
    }

    /// Adds a row with one figure from each run.
    #[must_use]
    pub fn row<Cell: ToString>(mut self, title: &str, read: impl Fn(&Run) -> Cell) -> Self {
        self.table.row([title.to_owned()].into_iter().chain(self.runs.iter().map(|run| read(run).to_string())));
        self
    }

    /// The table.
    pub fn done(self) -> Table {
        self.table
    }
}

/// "5 / 0 / 5 / 45".
pub fn four_gauges(gauges: &Gauges) -> String {
    format!("{} / {} / {} / {}", gauges.active, gauges.idle, gauges.total, gauges.waiting)
}

/// What each run's name stands for.
pub fn run_names(runs: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Table {
    let mut table = Table::new(["Run", "Set-up"]);
    for (name, set_up) in runs {
        table.row([name.to_string(), set_up.to_string()]);
    }
    table
}

/// Explains the rows of [`headline`], and belongs under it.
pub const HEADLINE_TERMS: &str = "Active connections are leased, idle ones are open and free, and total counts all that \
    are open. Waiting counts the requests in the pool's queue. The peak is the moment when most requests were holding \
    or waiting. Acquire time is the wait for a connection, hold time is how long it is then kept, and request time is \
    what the client saw. p50 is the median, and p99 is the time that 99 in 100 stayed within.";

/// The before and after table. A scenario may add rows of its own.
pub fn headline<'runs>(runs: impl IntoIterator<Item = &'runs Run>) -> SideBySide<'runs> {
    SideBySide::new("", runs)
        .row("active, at the peak", |run| run.peak().active)
        .row("idle, at the peak", |run| run.peak().idle)
        .row("total, at the peak", |run| run.peak().total)
        .row("waiting, at the peak", |run| run.peak().waiting)
        .row("active / idle / total / waiting, after the load", |run| four_gauges(run.settled()))
        .row("acquire p99", |run| time(run.acquire_p99()))
        .row("request p99", |run| time(run.p99(|_| true)))
        .row("ok a second, under load", |run| number(run.ok_per_second(|_| true)))
        .row("rejected with 503", |run| run.count(Outcome::Rejected))
}

/// Latency by outcome. Quick rejections pull an overall percentile down, and this shows by how much.
pub fn outcomes(runs: &[Run]) -> Table {
    let mut table = Table::new(["Run", "Outcome", "Requests", "p50", "p99", "Sent late by, p99"]);
    for (run, outcome) in runs.iter().flat_map(|run| Outcome::ALL.map(|outcome| (run, outcome))) {
        let latency = |share| time(quantile(run.with(outcome).map(|request| request.latency), share));
        let (count, lag) = (run.count(outcome), time(quantile(run.with(outcome).map(|request| request.lag), 0.99)));
        if count > 0 {
            table.row([run.name.clone(), outcome.to_string(), count.to_string(), latency(0.5), latency(0.99), lag]);
        }
    }
    table
}

/// How each of these routes fared, since a total hides which of them paid.
pub fn by_route<'runs>(runs: impl IntoIterator<Item = &'runs Run>, routes: &[&str]) -> Table {
    let rows = |table: SideBySide<'runs>, route: &&str| {
        let count = |run: &Run, outcome| run.count_of(route, outcome);
        table
            .row(&format!("/{route} ok"), |run| count(run, Outcome::Ok))
            .row(&format!("/{route} rejected"), |run| count(run, Outcome::Rejected))
            .row(&format!("/{route} p99"), |run| time(run.p99(|request| request.route == *route)))
    };
    routes.iter().fold(SideBySide::new("By route", runs), rows).done()
}

/// What the pool made of each run.
pub fn diagnoses(runs: &[Run]) -> Table {
    let mut table = Table::new(["Run", "What pool.diagnose() said late in the load"]);
    for run in runs {
        table.row([run.name.as_str(), run.diagnosis().diagnosis.as_deref().unwrap_or_default()]);
    }
    table
}

/// The server's effective settings, by flag.
pub fn settings(runs: &[Run]) -> Table {
    let flags = runs.first().map(|run| run.settings.describe()).unwrap_or_default().into_iter().enumerate();
    let table = SideBySide::new("Setting", runs);
    flags.fold(table, |table, (index, (flag, _))| table.row(flag, |run| run.settings.describe().remove(index).1)).done()
}

/// What queueing theory expects, beside what happened. Each row is a quantity, its formula, and the two values.
pub fn predictions(rows: impl IntoIterator<Item = [String; 4]>) -> Table {
    let mut table = Table::new(["Quantity", "Formula", "Predicted", "Measured"]);
    for row in rows {
        table.row(row);
    }
    table
}
