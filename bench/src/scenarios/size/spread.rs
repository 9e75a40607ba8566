//! One figure as the rounds measured it, and how sure they are that two figures differ.

use crate::harness::quantile;

/// The normal distribution's quantile for a 95% confidence interval.
const Z_95: f64 = 1.96;
/// With fewer rounds, even a clean gap between two figures arises by chance more than once in twenty.
pub(super) const ENOUGH_ROUNDS: u32 = 4;

/// One figure, from each round in turn.
#[derive(Default)]
pub(super) struct Spread(pub Vec<f64>);

/// How many times one figure is another, with a 95% confidence interval.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ratio {
    pub low: f64,
    pub estimate: f64,
    pub high: f64,
}

impl Spread {
    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn lowest(&self) -> f64 {
        self.quantile(0.0)
    }

    pub fn highest(&self) -> f64 {
        self.quantile(1.0)
    }

    /// Divides every round of this by every round of `other`. The median of those is the Hodges-Lehmann estimate,
    /// and the interval is the one that matches the Mann-Whitney test. Both go by rank, so a round that met a slow
    /// spell on the machine counts as one low round, however low it is.
    pub fn over(&self, other: &Spread) -> Ratio {
        let mut ratios = Vec::from_iter(self.0.iter().flat_map(|ours| other.0.iter().map(move |theirs| ours / theirs)));
        ratios.sort_by(f64::total_cmp);
        let (pairs, rounds) = (ratios.len() as f64, (self.0.len() + other.0.len()) as f64);
        let deviation = (pairs * (rounds + 1.0) / 12.0).sqrt();
        let left_out = (pairs / 2.0 - Z_95 * deviation - 0.5).max(0.0) as usize;
        Ratio { low: ratios[left_out], estimate: ratios[ratios.len() / 2], high: ratios[ratios.len() - 1 - left_out] }
    }

    fn quantile(&self, share: f64) -> f64 {
        quantile(self.0.iter().copied(), share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries every way in which the rounds of two equal figures could be ranked.
    #[test]
    fn equal_figures_are_called_different_at_most_one_time_in_twenty() {
        for rounds in ENOUGH_ROUNDS..=9 {
            let rankings = Vec::from_iter((0..1_u32 << (2 * rounds)).filter(|ours| ours.count_ones() == rounds));
            let spread = |ranks: u32| {
                Spread((0..2 * rounds).filter(|rank| ranks >> rank & 1 == 1).map(|rank| f64::from(rank + 1)).collect())
            };
            let ratios = rankings.iter().map(|&ours| spread(ours).over(&spread(!ours)));
            let differing = ratios.filter(|ratio| ratio.low > 1.0 || ratio.high < 1.0).count();
            assert!((0.02..=0.05).contains(&(differing as f64 / rankings.len() as f64)), "{rounds}: {differing}");
        }
    }
}
