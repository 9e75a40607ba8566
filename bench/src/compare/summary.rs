//! The comparison's finding and its chart. Both follow from its rows, whichever those are.

use anyhow::Result;
use pgweir_chart::{Figure, Ratio};

use super::Outcome;
use crate::report::Report;

pub(super) fn lead(report: &mut Report, mut rows: Vec<&Outcome>) -> Result<()> {
    rows.sort_by(|left, right| right.ratio.total_cmp(&left.ratio));
    let (Some(best), Some(worst)) = (rows.first(), rows.last()) else {
        report.finding("No workload was timed against a peer.", "--only chose just the parts below.");
        return Ok(());
    };

    let faster = rows.iter().filter(|outcome| outcome.ratio_min > 1.0).count();
    let slower = rows.iter().filter(|outcome| outcome.ratio_max < 1.0).count();
    let result = format!(
        "Of {} workloads, pgweir was faster than its peer in {faster} and slower in {slower}, and in {} the rounds \
         disagreed.",
        rows.len(),
        rows.len() - faster - slower,
    );
    let describe = |Outcome { name, peer, ratio, .. }: &Outcome| format!("{ratio:.2} times {peer} in {name}");
    let range = match rows.len() {
        1 => format!("Its throughput was {}.", describe(best)),
        _ => format!("Its throughput ran from {} to {}.", describe(worst), describe(best)),
    };

    let bars = rows.iter().map(|outcome| Ratio {
        label: format!("{}, against {}", outcome.name, outcome.peer),
        value: outcome.ratio,
        low: outcome.ratio_min,
        high: outcome.ratio_max,
    });
    let caption = "A bar is the median, and its line the range of the rounds. Blue is faster in every round, and red \
                   slower. The table below says what each workload does.";
    let figure = Figure::new("pgweir's throughput over its peer's").ratios(bars);
    report.finding(result, range).chart("compare", caption, &figure)?;
    Ok(())
}
