//! Writes a line to the log. A subscriber is the user's code, and its panic must not end a connect, a listener or a call.

/// Takes a level, such as `warn`, and then what `tracing`'s macro of that name takes. The default target is `pgweir`.
macro_rules! log {
    ($level:ident, target: $($line:tt)+) => {
        // The panic has printed its own message.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| tracing::$level!(target: $($line)+))).unwrap_or_default()
    };
    ($level:ident, $($line:tt)+) => {
        $crate::pg::log::log!($level, target: "pgweir", $($line)+)
    };
}

pub(crate) use log;
