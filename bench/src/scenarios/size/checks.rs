//! The claims about the formula. One that the rounds neither show nor rule out is inconclusive.
//!
//! A claim of a difference passes only if its whole confidence interval agrees. A claim that two throughputs are
//! close goes by the estimate, since noise alone should not count against it. Either fails only if its whole interval
//! is on the wrong side.

use super::spread::Spread;
use super::sweep::{Point, Sweep};
use super::workload::Kind;
use crate::report::units::{number, percent};
use crate::report::{Report, Verdict};

/// A throughput keeps up with another if it is at least this share of it.
const KEEPS_UP: f64 = 0.9;
/// A time is clearly less than another if it is at most this share of it.
const CLEARLY_LESS: f64 = 0.8;

pub(super) fn judge(report: &mut Report, sweep: &Sweep, formula: &Point, double: &Point) {
    let title = &sweep.workload.title;
    let against = |ours: &Spread, theirs: &Spread, unit: &str| {
        format!("{} against {} {unit}", number(ours.median()), number(theirs.median()))
    };
    // Under contention the peak is below the formula, by an amount that varies from run to run. So the claims
    // there are about which way the curve slopes.
    if sweep.workload.kind == Kind::Contended {
        let (speeds, latencies) = (
            against(&formula.throughput, &double.throughput, "requests a second"),
            against(&formula.latency, &double.latency, "ms"),
        );
        report.check(
            format!("{title}: the formula beats double, with more throughput and lower latency"),
            more(&formula.throughput, &double.throughput).max(more(&double.latency, &formula.latency)),
            format!("{speeds}, at {latencies}"),
        );
        if let Some(smaller) = best_below(sweep, formula) {
            let (speeds, holds) = (
                against(&smaller.throughput, &formula.throughput, "requests a second"),
                against(&smaller.hold, &formula.hold, "ms"),
            );
            report.check(
                format!("{title}: a smaller pool keeps up with the formula, and spends less time in the database"),
                keeps_up(&smaller.throughput, &formula.throughput).max(more(&formula.hold, &smaller.hold)),
                format!("with a pool of {}, {speeds}, at {holds}", smaller.shape.pool),
            );
        }
    } else {
        let peak = sweep.peak();
        let share = percent(formula.throughput.over(&peak.throughput).estimate.min(1.0));
        report.check(
            format!("{title}: the formula is within 10% of peak throughput"),
            keeps_up(&formula.throughput, &peak.throughput),
            format!("{share} of the peak, which is at {}", peak.shape.pool),
        );
    }
    report.check(
        format!("{title}: the formula spends clearly less time inside the database than double"),
        clearly_less(&formula.hold, &double.hold),
        against(&formula.hold, &double.hold, "ms"),
    );
}

/// The fastest of the pools that are smaller than this one.
fn best_below<'sweep>(sweep: &'sweep Sweep, limit: &Point) -> Option<&'sweep Point> {
    let smaller = sweep.points.iter().filter(|point| point.shape.pool < limit.shape.pool);
    smaller.max_by(|left, right| left.throughput.median().total_cmp(&right.throughput.median()))
}

fn more(ours: &Spread, theirs: &Spread) -> Verdict {
    let ratio = ours.over(theirs);
    verdict(ratio.low > 1.0, ratio.high <= 1.0)
}

fn keeps_up(ours: &Spread, theirs: &Spread) -> Verdict {
    let ratio = ours.over(theirs);
    verdict(ratio.estimate >= KEEPS_UP, ratio.high < KEEPS_UP)
}

fn clearly_less(ours: &Spread, theirs: &Spread) -> Verdict {
    let ratio = ours.over(theirs);
    verdict(ratio.estimate <= CLEARLY_LESS && ratio.high < 1.0, ratio.low > CLEARLY_LESS)
}

fn verdict(shown: bool, ruled_out: bool) -> Verdict {
    match (shown, ruled_out) {
        (true, _) => Verdict::Pass,
        (false, true) => Verdict::Fail,
        (false, false) => Verdict::Inconclusive,
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::super::sweep::Shape;
    use super::super::workload::Workload;
    use super::super::{DEFAULT_ROUNDS, RAMP_ROUNDS};
    use super::*;
    use crate::report::Verdict::{Fail, Inconclusive, Pass};

    const POOLS: [usize; 6] = [1, 2, 3, 5, 10, 20];
    const CLIENTS: f64 = 25.0;
    const READ: [u32; 6] = [326, 631, 648, 650, 639, 638];
    /// About what two cores give on the hot row, where the formula's pool of 5 reaches from 83% to 98% of the peak.
    const HOT_ROW: [[u32; 6]; 3] = [
        [2446, 4173, 4370, 3627, 3020, 2329],
        [2446, 4173, 4370, 3915, 3259, 2329],
        [2446, 4173, 4370, 4283, 3560, 2329],
    ];

    /// Each round is off the true throughput by up to `noise`, either way.
    fn made_up(kind: Kind, truth: [u32; 6], rounds: u32, noise: f64, random: &mut Rng) -> Sweep {
        let point = |(pool, truth): (usize, u32)| {
            let round = |_| f64::from(truth) * (1.0 + noise * (random.f64() - random.f64()));
            let throughput = Spread((0..rounds).map(round).collect());
            // Little's law gives the times.
            let time = |inside: f64| Spread(throughput.0.iter().map(|rate| 1e3 * inside / rate).collect());
            let (latency, hold) = (time(CLIENTS), time(pool as f64));
            Point { shape: Shape { pool, clients: CLIENTS as usize }, throughput, latency, hold, ..Point::default() }
        };
        Sweep { workload: Workload::new(kind, "", "", &[]), points: POOLS.into_iter().zip(truth).map(point).collect() }
    }

    fn verdicts(sweep: &Sweep) -> Vec<Verdict> {
        let mut report = Report::new("");
        judge(&mut report, sweep, sweep.at(5), sweep.at(10));
        report.checks().map(|check| check.verdict).collect()
    }

    /// In how many of 1,000 sweeps this holds, with rounds that have a standard deviation of 8%.
    fn times_in_a_thousand(kind: Kind, truth: [u32; 6], rounds: u32, holds: fn(&Sweep) -> bool) -> usize {
        let random = &mut Rng::with_seed(1);
        (0..1_000).filter(|_| holds(&made_up(kind, truth, rounds, 0.2, random))).count()
    }

    #[test]
    fn noisy_rounds_of_the_usual_curves_pass_99_times_in_100() {
        for (kind, truth) in HOT_ROW.map(|truth| (Kind::Contended, truth)).into_iter().chain([(Kind::CpuBound, READ)]) {
            let passes = |sweep: &Sweep| verdicts(sweep).iter().all(|verdict| *verdict == Pass);
            let passed = times_in_a_thousand(kind, truth, DEFAULT_ROUNDS, passes);
            assert!(passed >= 990, "{passed} for {truth:?}");
        }
    }

    #[test]
    fn one_ruined_round_does_not_change_the_verdict() {
        let mut sweep = made_up(Kind::Contended, HOT_ROW[1], DEFAULT_ROUNDS, 0.05, &mut Rng::with_seed(1));
        sweep.points[3].throughput.0[0] = 100.0;
        assert_eq!(verdicts(&sweep), [Pass; 3]);
    }

    #[test]
    fn each_check_fails_on_a_curve_that_contradicts_it() {
        let judged = |kind, truth| verdicts(&made_up(kind, truth, DEFAULT_ROUNDS, 0.05, &mut Rng::with_seed(1)));
        assert_eq!(judged(Kind::CpuBound, [100, 200, 300, 500, 520, 700]), [Fail, Pass]);
        assert_eq!(judged(Kind::CpuBound, [100, 200, 300, 500, 1000, 2000]), [Fail, Fail]);
        assert_eq!(judged(Kind::Contended, [100, 400, 500, 400, 480, 300]), [Fail, Pass, Pass]);
        assert_eq!(judged(Kind::Contended, [100, 200, 300, 500, 400, 300]), [Pass, Fail, Pass]);
        assert_eq!(judged(Kind::Contended, [100, 200, 300, 500, 1000, 2000]), [Fail; 3]);
    }

    #[test]
    fn a_formula_that_only_equals_double_is_not_said_to_beat_it() {
        let is_inconclusive = |sweep: &Sweep| verdicts(sweep)[0] == Inconclusive;
        assert!(times_in_a_thousand(Kind::Contended, [500; 6], DEFAULT_ROUNDS, is_inconclusive) >= 940);
    }

    #[test]
    fn a_flat_noisy_ramp_is_not_rising_and_a_rising_one_is() {
        let rising = |truth| times_in_a_thousand(Kind::CpuBound, truth, RAMP_ROUNDS, Sweep::is_still_rising);
        assert!(rising([326, 640, 640, 640, 640, 640]) <= 5);
        assert!(rising([100, 200, 300, 400, 500, 700]) >= 995);
    }
}
