//! The reasons for which a pool can be empty, and what helps with each.

use std::fmt;

/// What is wrong with the pool. Most of these show the same gauges: all active, none idle, many waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Callers are being served promptly, and no lease looks lost.
    Healthy,
    /// The holders are running SQL, and more is asked for than they can do.
    Overload,
    /// The holders come back, but spend their time on something other than SQL.
    HeldAcrossWork,
    /// The holders run no SQL and do not come back.
    Leak,
    /// The holders are themselves waiting for a second connection.
    NestedAcquire,
    /// Connects fail or hang.
    Unreachable,
    /// Callers are kept waiting, and the evidence does not say why.
    Unknown,
    /// The holders are in SQL and nothing comes back, as behind a lock or on a dead network.
    Stuck,
    /// The holders have their replies or their connections, but their tasks are not being run.
    BlockedRuntime,
    /// The server allows fewer connections than `max_size`.
    ConnectionLimit,
    /// The pool has room, and connects succeed but take long.
    SlowConnects,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 11] = [
        Self::Healthy,
        Self::Overload,
        Self::HeldAcrossWork,
        Self::Leak,
        Self::NestedAcquire,
        Self::Unreachable,
        Self::Unknown,
        Self::Stuck,
        Self::BlockedRuntime,
        Self::ConnectionLimit,
        Self::SlowConnects,
    ];

    /// What helps.
    pub fn lever(self) -> &'static str {
        match self {
            Self::Healthy => "Nothing to do.",
            Self::Overload => {
                "Make the statements faster or send fewer, put slow routes behind limited(), and shed the rest with \
                 deadlines. A bigger pool helps only while the database has capacity to spare."
            }
            Self::HeldAcrossWork => "Release the lease before the other work, and acquire again afterwards if need be.",
            Self::Leak => {
                "Find the path that keeps the lease from the named line, and tie the release to a scope. \
                 reclaim_after is a stopgap. A bigger pool only delays the outage."
            }
            Self::NestedAcquire => "Pass the lease that is already held to the inner code, or release it first.",
            Self::Unreachable => {
                "Read the connect error, then check the server, the network and the connection string."
            }
            Self::Unknown => {
                "Look at the holders: their lines, ages and last statements. If they are idle, it is too early to \
                 tell a leak from a long hold."
            }
            Self::Stuck => {
                "Call pool.investigate() to see who blocks the holders, and end that transaction. If the server \
                 cannot be reached, it is the network. lock_timeout limits the damage; a bigger pool only fills too."
            }
            Self::BlockedRuntime => {
                "Find the code that blocks or computes without awaiting, and move it to spawn_blocking. \
                 If there is none, the machine is short of CPU."
            }
            Self::ConnectionLimit => {
                "Lower max_size or the number of instances, or raise the limit that the connect error names."
            }
            Self::SlowConnects => {
                "Keep connections warm with min_idle, and find what slows the login or after_connect."
            }
        }
    }

    /// The name as it reads after "probably".
    pub(super) fn in_a_sentence(self) -> String {
        match self {
            Self::Leak | Self::NestedAcquire | Self::BlockedRuntime | Self::ConnectionLimit => format!("a {self}"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Healthy => "healthy",
            Self::Overload => "overload",
            Self::HeldAcrossWork => "held across other work",
            Self::Leak => "leak",
            Self::NestedAcquire => "nested acquire",
            Self::Unreachable => "database unreachable",
            Self::Unknown => "unknown",
            Self::Stuck => "stuck",
            Self::BlockedRuntime => "blocked runtime",
            Self::ConnectionLimit => "connection limit",
            Self::SlowConnects => "slow connects",
        })
    }
}
