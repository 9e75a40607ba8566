//! When each request is due. It is fixed before the run, so a slow server cannot slow the load.

use std::time::Duration;

use pgweir_server::Route;

/// How long a client waits before it tries again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Requests in the order in which they are due.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// Each request, with its time from the start.
    pub arrivals: Vec<(Duration, Route)>,
    /// When the load ends.
    pub duration: Duration,
    /// How long a client waits before it hangs up.
    pub client_timeout: Duration,
    /// How many more times it tries, after it has hung up or been rejected.
    pub retries: u32,
}

impl Schedule {
    /// A schedule with no requests yet.
    pub fn new(duration: Duration, client_timeout: Duration) -> Self {
        Self { arrivals: Vec::new(), duration, client_timeout, retries: 0 }
    }

    /// Adds streams with random gaps, as independent users make them. Evenly spaced streams would lock
    /// phase, and one of them would always get the connection that had just come free.
    pub fn poisson(self, seed: u64, streams: impl IntoIterator<Item = (f64, Route)>) -> Self {
        let mut seeds = fastrand::Rng::with_seed(seed);
        streams.into_iter().fold(self, |schedule, (rate, route)| {
            // Given how many there are, Poisson arrivals are uniform. Fixing the count makes the rate exact.
            let (mut random, duration) = (seeds.fork(), schedule.duration);
            let count = (rate * duration.as_secs_f64()).round() as usize;
            schedule.with((0..count).map(|_| (duration.mul_f64(random.f64()), route.clone())))
        })
    }

    /// Adds evenly spaced requests. `route` is given each one's number, from 1.
    pub fn steady(self, rate: f64, route: impl Fn(u32) -> Route) -> Self {
        let count = (rate * self.duration.as_secs_f64()) as u32;
        self.with((1..=count).map(|number| (Duration::from_secs_f64(f64::from(number) / rate), route(number))))
    }

    /// Adds these requests.
    pub fn with(mut self, arrivals: impl IntoIterator<Item = (Duration, Route)>) -> Self {
        self.arrivals.extend(arrivals);
        self.arrivals.sort_by_key(|(due, _)| *due);
        self
    }

    /// The most requests that can be open at once, which is when none is answered.
    pub fn most_in_flight(&self) -> usize {
        let longest = (self.client_timeout + RETRY_PAUSE) * self.retries + self.client_timeout;
        let open_with = |(index, (due, _)): (usize, &(Duration, Route))| {
            self.arrivals.partition_point(|(later, _)| *later <= *due + longest) - index
        };
        self.arrivals.iter().enumerate().map(open_with).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mixed(seed: u64) -> Schedule {
        let empty = Schedule::new(Duration::from_secs(100), Duration::from_secs(1));
        empty.poisson(seed, [(40.0, Route::Fast), (10.0, Route::Ping)])
    }

    #[test]
    fn a_seed_fixes_the_schedule() {
        assert_eq!(mixed(1).arrivals, mixed(1).arrivals);
        assert_ne!(mixed(1).arrivals, mixed(2).arrivals);
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let arrivals = mixed(1).arrivals;
        let long_gaps = arrivals.windows(2).filter(|pair| pair[1].0 - pair[0].0 > Duration::from_millis(20)).count();
        assert_eq!(arrivals.len(), 5_000);
        assert!((long_gaps as f64 / 5_000.0 - (-1.0_f64).exp()).abs() < 0.02, "{long_gaps} gaps exceed the mean");
    }

    #[test]
    fn requests_in_flight_are_bounded_by_rate_times_timeout() {
        let schedule = Schedule::new(Duration::from_secs(10), Duration::from_millis(2_050));
        assert_eq!(schedule.steady(10.0, |_| Route::Ping).most_in_flight(), 21);
    }
}
