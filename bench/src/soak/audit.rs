//! Compares what each writer was told with what the database holds.

use std::collections::HashMap;

use anyhow::Result;
use pgweir::Connection;

use super::journal::{Journal, Told};
use super::tally::Breaches;
use crate::report::units::number;
use crate::report::{Report, Table};

const PARTS: &str = "select number, array_agg(part order by part) from writes where worker = $1 group by number";
const WHOLE: [i32; 2] = [1, 2];

#[derive(Default)]
pub(super) struct Audit {
    /// For each thing that a writer can be told, how many were and how many of those writes are there.
    counts: [(u64, u64); Told::ALL.len()],
    lost_or_doubled: Breaches,
    present_but_denied: Breaches,
    torn: Breaches,
}

impl Audit {
    pub(super) async fn take(observer: &mut Connection, journals: Vec<Journal>) -> Result<Audit> {
        let mut audit = Audit::default();
        for journal in journals {
            let rows = observer.query(PARTS, &[&journal.worker]).await?;
            let found: HashMap<i32, Vec<i32>> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
            for (number, told) in (0..).zip(journal.into_entries()?) {
                audit.enter(told, found.get(&number).map_or(&[], Vec::as_slice));
            }
        }
        Ok(audit)
    }

    fn enter(&mut self, told: Told, parts: &[i32]) {
        let (all, present) = &mut self.counts[told as usize];
        *all += 1;
        *present += u64::from(!parts.is_empty());
        let breaches = match told {
            Told::Committed if parts != WHOLE => &mut self.lost_or_doubled,
            Told::Failed | Told::Abandoned if !parts.is_empty() => &mut self.present_but_denied,
            Told::Unknown | Told::Unheard if !parts.is_empty() && parts != WHOLE => &mut self.torn,
            _ => return,
        };
        breaches.add(format!("a write that was {told:?} and has the parts {parts:?}"));
    }

    pub(super) fn table(&self) -> Table {
        let mut table = Table::new(["the caller", "writes", "in the database"]);
        for (told, (all, present)) in Told::ALL.into_iter().zip(self.counts) {
            let caller = match told {
                Told::Committed => "was told that it committed",
                Told::Failed => "was told that it failed",
                Told::Abandoned => "rolled back or walked away",
                Told::Unknown => "was told that the outcome is unknown",
                Told::Unheard => "dropped the call that would commit",
            };
            table.row([caller.to_owned(), number(all as f64), number(present as f64)]);
        }
        table
    }

    pub(super) fn check(&self, report: &mut Report) {
        let mut check = |breaches: &Breaches, claim, kinds: &[Told]| {
            breaches.check(report, claim, kinds.iter().map(|&told| self.counts[told as usize].0).sum(), "writes");
        };
        check(&self.lost_or_doubled, "Every acknowledged commit is there exactly once", &[Told::Committed]);
        check(&self.present_but_denied, "No failed or abandoned write is there", &[Told::Failed, Told::Abandoned]);
        check(&self.torn, "A write in doubt is there once or not at all", &[Told::Unknown, Told::Unheard]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Verdict;

    fn verdict_with(told: Told, parts: &[i32]) -> Verdict {
        let mut audit = Audit::default();
        for (told, parts) in
            [(Told::Committed, &WHOLE[..]), (Told::Failed, &[]), (Told::Unknown, &WHOLE), (told, parts)]
        {
            audit.enter(told, parts);
        }
        let mut report = Report::new("");
        audit.check(&mut report);
        report.verdict()
    }

    #[test]
    fn a_lost_doubled_denied_or_torn_write_fails_the_audit() {
        assert_eq!(verdict_with(Told::Unheard, &[]), Verdict::Pass);
        assert_eq!(verdict_with(Told::Committed, &[]), Verdict::Fail);
        assert_eq!(verdict_with(Told::Committed, &[1, 1, 2, 2]), Verdict::Fail);
        assert_eq!(verdict_with(Told::Failed, &WHOLE), Verdict::Fail);
        assert_eq!(verdict_with(Told::Abandoned, &[1]), Verdict::Fail);
        assert_eq!(verdict_with(Told::Unknown, &[1]), Verdict::Fail);
    }
}
