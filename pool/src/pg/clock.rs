//! A clock that is cheap enough to read on every acquire and release.
//!
//! The processor's cycle counter takes a third of the time of `Instant::now`, but it can jump
//! either way, as after a suspend. So it is only trusted to measure a few milliseconds from an
//! *anchor*, which is a reading of the system's clock. A jump looks like an old anchor, and the
//! next reading takes a new one.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

/// How long an anchor is used for, and so the most by which a jump can put a reading out. Ten milliseconds is
/// well under any useful timeout, and long enough that renewing the anchor costs nothing.
const ANCHOR_LIFE: u64 = 10_000_000;

static SOURCES: LazyLock<(quanta::Clock, Instant)> = LazyLock::new(|| (quanta::Clock::new(), Instant::now()));

thread_local! {
    /// Each thread has its own, so that reading the clock needs no lock.
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor { cycles: u64::MAX, nanos: 0 }) };
}

/// The counter and the system's clock, read together.
#[derive(Clone, Copy)]
struct Anchor {
    cycles: u64,
    nanos: u64,
}

/// The nanoseconds since the process first asked for it.
#[inline]
pub(crate) fn now() -> u64 {
    let (counter, start) = &*SOURCES;
    read(counter, || start.elapsed().as_nanos() as u64)
}

#[inline]
fn read(counter: &quanta::Clock, system_clock: impl FnOnce() -> u64) -> u64 {
    let (anchor, cycles) = (ANCHOR.get(), counter.raw());
    let elapsed = counter.delta_as_nanos(anchor.cycles, cycles);
    if cycles >= anchor.cycles && elapsed < ANCHOR_LIFE {
        return anchor.nanos + elapsed;
    }
    let nanos = system_clock();
    ANCHOR.set(Anchor { cycles, nanos });
    nanos
}

#[cfg(test)]
mod tests {
    use super::read;

    #[test]
    fn the_clock_keeps_the_systems_time_when_the_counter_jumps_either_way() {
        let (counter, hand) = quanta::Clock::mock();
        let (hour, at) = (3_600_000_000_000, |millis: u64| 1_000_000 * millis);
        hand.increment(2 * hour);
        assert_eq!(read(&counter, || at(100)), at(100));
        hand.increment(at(1));
        assert_eq!(read(&counter, || unreachable!("the anchor is fresh")), at(101));
        hand.decrement(hour);
        assert_eq!(read(&counter, || at(102)), at(102));
        hand.increment(at(1));
        assert_eq!(read(&counter, || unreachable!("the anchor is fresh")), at(103));
        hand.increment(hour);
        assert_eq!(read(&counter, || at(104)), at(104));
    }
}
