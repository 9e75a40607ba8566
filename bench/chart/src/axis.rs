//! An axis: its range, its ticks and their labels.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

/// Anything quicker is drawn on the floor of a logarithmic axis, which has no zero.
const SHORTEST_SECONDS: f64 = 1e-4;
/// Keeps a gauge that sits at its maximum clear of the frame and of the markers' labels.
const HEADROOM: f64 = 1.18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scale {
    Linear,
    Counts,
    LogSeconds,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    scale: Scale,
    pub low: f64,
    pub high: f64,
}

impl Axis {
    pub fn between(low: f64, high: f64) -> Self {
        Self { scale: Scale::Linear, low, high: if high > low { high } else { low + 1.0 } }
    }

    /// An upright axis with room for all these values.
    pub fn covering(scale: Scale, values: impl Iterator<Item = f64>) -> Self {
        let (least, most) =
            values.fold((f64::MAX, 0.0_f64), |(least, most), value| (least.min(value), most.max(value)));
        match scale {
            Scale::Linear => Self::between(0.0, most * HEADROOM),
            Scale::Counts => Self { scale, low: 0.0, high: most.max(1.0) * HEADROOM },
            Scale::LogSeconds => {
                let low = 10_f64.powf(least.clamp(SHORTEST_SECONDS, 1.0).log10().floor());
                Self { scale, low, high: most.max(low * 10.0) * 3.0 }
            }
        }
    }

    fn position(&self, value: f64) -> f64 {
        let value = value.clamp(self.low, self.high);
        match self.scale {
            Scale::LogSeconds => (value / self.low).ln() / (self.high / self.low).ln(),
            _ => (value - self.low) / (self.high - self.low),
        }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        from + (self.position(*value) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let round_numbers = RangedCoordf64::from(self.range()).key_points(hint).into_iter();
        match self.scale {
            Scale::Linear => round_numbers.collect(),
            Scale::Counts => round_numbers.filter(|tick| (tick - tick.round()).abs() < 1e-6).collect(),
            Scale::LogSeconds => {
                (0..).map(|power| self.low * 10_f64.powi(power)).take_while(|tick| *tick <= self.high).collect()
            }
        }
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        // Adding zero turns "-0" into "0".
        let tidy = |value: f64| (value * 1e3).round() / 1e3 + 0.0;
        match self.scale {
            Scale::LogSeconds if *value < 0.999 => format!("{} ms", tidy(value * 1e3)),
            Scale::LogSeconds => format!("{} s", tidy(*value)),
            _ => tidy(*value).to_string(),
        }
    }
}
