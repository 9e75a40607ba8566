//! What one worker counted, and the things that it should never have seen.

use std::collections::BTreeMap;

use pgweir::ErrorKind;

use crate::report::Report;
use crate::report::units::number;

/// Things that must never happen: how many did, and the first.
#[derive(Clone, Debug, Default)]
pub(super) struct Breaches {
    count: u64,
    first: Option<String>,
}

impl Breaches {
    pub(super) fn add(&mut self, description: String) {
        self.count += 1;
        self.first.get_or_insert(description);
    }

    fn absorb(&mut self, other: &Breaches) {
        self.count += other.count;
        self.first = self.first.take().or_else(|| other.first.clone());
    }

    /// Passes if there were none, in some number of chances.
    pub(super) fn check(&self, report: &mut Report, claim: &str, chances: u64, unit: &str) {
        let example = self.first.as_ref().map(|first| format!(", such as {first}")).unwrap_or_default();
        let observed = format!("{} exceptions in {} {unit}{example}", self.count, number(chances as f64));
        report.check(claim, self.count == 0 && chances > 0, observed);
    }
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) operations: u64,
    pub(super) dropped: u64,
    pub(super) inspections: u64,
    /// Those that met a read-only server, which only a failover explains.
    pub(super) refused_writes: u64,
    pub(super) errors: BTreeMap<String, u64>,
    /// Another borrower's answer, transaction or session state.
    pub(super) crossed: Breaches,
    /// Errors that none of the faults explains, such as a cancel that was meant for someone else.
    pub(super) unexplained: Breaches,
}

impl Tally {
    pub(super) fn note_error(&mut self, error: &pgweir::Error) {
        use ErrorKind::{Connect, Disconnected, OutcomeUnknown, QueryTimeout, TimedOut};
        *self.errors.entry(format!("{:?}", error.kind())).or_default() += 1;
        if error.code() == Some(pgweir::sqlstate::READ_ONLY_SQL_TRANSACTION) {
            self.refused_writes += 1;
        } else if !matches!(error.kind(), TimedOut | Connect | Disconnected | OutcomeUnknown | QueryTimeout) {
            self.unexplained.add(format!("\"{error}\""));
        }
    }

    pub(super) fn sum(tallies: &[Tally]) -> Tally {
        let mut total = Tally::default();
        for tally in tallies {
            total.operations += tally.operations;
            total.dropped += tally.dropped;
            total.refused_writes += tally.refused_writes;
            total.inspections += tally.inspections;
            total.crossed.absorb(&tally.crossed);
            total.unexplained.absorb(&tally.unexplained);
            for (kind, count) in &tally.errors {
                *total.errors.entry(kind.clone()).or_default() += count;
            }
        }
        total
    }

    pub(super) fn check(&self, report: &mut Report) {
        let claim = "No borrower sees another's answer, transaction or setting";
        self.crossed.check(report, claim, self.inspections, "inspections");
        self.unexplained.check(
            report,
            "Every error is one that a fault explains",
            self.errors.values().sum(),
            "errors",
        );
    }
}
