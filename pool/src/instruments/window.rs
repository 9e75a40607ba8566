//! Counts for "the last few seconds", in constant time and space.
//!
//! There are two buckets: the one that is being filled, and the one before it. A reading takes both,
//! so it always covers at least one whole period and never starts from nothing.

use pgweir_engine::{Moment, Nanos};

/// Long enough to hold several requests of a slow route, and short enough to forget a trouble that has passed.
const PERIOD: Nanos = Nanos::seconds(2);

#[derive(Default)]
pub(crate) struct Window<T> {
    current: T,
    previous: T,
    current_ends: Moment,
}

impl<T: Copy + Default> Window<T> {
    /// The bucket to add to.
    pub fn current(&mut self, now: Moment) -> &mut T {
        if now >= self.current_ends {
            [self.current, self.previous] = self.buckets(now);
            self.current_ends = now + PERIOD;
        }
        &mut self.current
    }

    /// What was added in the last two to four seconds, newest first.
    pub fn buckets(&self, now: Moment) -> [T; 2] {
        if now < self.current_ends {
            [self.current, self.previous]
        } else if now < self.current_ends + PERIOD {
            [T::default(), self.current]
        } else {
            [T::default(); 2]
        }
    }
}
