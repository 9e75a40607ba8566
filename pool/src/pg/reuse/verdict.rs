//! Decides what a connection needs before its next borrower, from how the last one left it.

use pgweir_engine::{Condition, RetireReason};

use crate::pg::driver::{Parting, Traces};
use crate::pg::error::Loss;

/// All that the verdict depends on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Leftovers<'driver> {
    pub loss: Option<&'driver Loss>,
    pub parting: Parting,
    pub traces: Traces,
    pub reset: ResetNeed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ResetNeed {
    /// Resets are switched off, or the borrower is known to have left nothing.
    None,
    /// It can travel with the next borrower's first statement.
    Later,
    /// It frees a lock that others may be waiting for, or there is more to do than one write can carry.
    Now,
}

pub(super) fn classify_release(left: Leftovers<'_>) -> Condition {
    let Leftovers { loss, parting, traces, reset } = left;
    let resets = reset != ResetNeed::None;
    match (loss, parting) {
        (Some(Loss::Silent), _) => Condition::Unfit(RetireReason::Unresponsive),
        (Some(Loss::ResetFailed(_)), _) => Condition::Unfit(RetireReason::Unclean),
        (Some(Loss::Encoding | Loss::StrayCopy | Loss::RollbackFailed(_)), _) => {
            Condition::Unfit(RetireReason::Tainted)
        }
        (Some(_), _) => Condition::Unfit(RetireReason::Broken),
        (None, Parting::Cancelled) => Condition::Unfit(RetireReason::Cancelled),
        // Nothing unloads a library.
        _ if resets && traces.loaded_library => Condition::Unfit(RetireReason::Tainted),
        (None, Parting::GaveUp) => Condition::Abandoned,
        // That may be the borrower's own doing, or the first sign of a failover. Only the server can say.
        _ if traces.write_refused => Condition::Suspect,
        (None, Parting::Unfinished) => Condition::Dirty,
        _ if traces.mode_reported || reset == ResetNeed::Now => Condition::Dirty,
        _ if resets && (traces.may_have_prepared || traces.may_have_changed_schema) => Condition::Dirty,
        _ if resets => Condition::Untidy,
        _ => Condition::Ready,
    }
}

#[cfg(test)]
mod tests {
    use Condition::{Abandoned, Dirty, Ready, Suspect, Unfit, Untidy};
    use Parting::{Cancelled, Finished, GaveUp, Unfinished};
    use ResetNeed::{Later, Now};
    use RetireReason::{Broken, Tainted, Unresponsive};

    use super::*;

    #[test]
    fn each_way_of_leaving_a_connection_gets_its_verdict() {
        let (off, nothing) = (ResetNeed::None, Traces::default());
        let prepared = Traces { may_have_prepared: true, ..nothing };
        let loaded = Traces { loaded_library: true, ..nothing };
        let refused = Traces { write_refused: true, ..nothing };
        for (loss, parting, traces, reset, expected) in [
            (None, Finished, nothing, off, Ready),
            (None, Finished, nothing, Later, Untidy),
            (None, Finished, nothing, Now, Dirty),
            (None, Unfinished, nothing, off, Dirty),
            (None, GaveUp, refused, Later, Abandoned),
            (None, Cancelled, nothing, off, Unfit(RetireReason::Cancelled)),
            (None, Finished, prepared, Later, Dirty),
            (None, Finished, prepared, off, Ready),
            (None, Finished, Traces { may_have_changed_schema: true, ..nothing }, Later, Dirty),
            (None, GaveUp, loaded, Later, Unfit(Tainted)),
            (None, Finished, loaded, off, Ready),
            (None, Unfinished, refused, off, Suspect),
            (None, Finished, Traces { mode_reported: true, ..nothing }, off, Dirty),
            (Some(Loss::HungUp), Cancelled, nothing, Later, Unfit(Broken)),
            (Some(Loss::Silent), Cancelled, nothing, Later, Unfit(Unresponsive)),
            (Some(Loss::Encoding), Finished, nothing, off, Unfit(Tainted)),
        ] {
            let left = Leftovers { loss: loss.as_ref(), parting, traces, reset };
            assert_eq!(classify_release(left), expected, "{left:?}");
        }
    }
}
