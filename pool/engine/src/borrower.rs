//! Who is asking for a connection, and all that they have said about their lease.

use std::panic::Location;
use std::sync::Arc;
use std::thread::ThreadId;

use tokio::task;
use tracing::Span;

/// The place in the source that borrowed. The compiler supplies it, so it costs a pointer and no stack trace.
pub type Site = &'static Location<'static>;

/// A site with its label. The queue is fair between lines.
pub type Line = (Site, Option<Arc<str>>);

/// A caller. This one record goes from its wait to its lease, and on to the next if that connection is replaced.
#[derive(Clone, Debug)]
pub struct Borrower {
    /// Where it called from.
    pub site: Site,
    /// Only the instruments look at this.
    pub caller: Caller,
    /// Most callers have none, and then a borrower allocates nothing.
    pub context: Option<Arc<Context>>,
    /// The name that it gave its lease afterwards, which reports show in place of the label.
    pub renamed: Option<Arc<str>>,
    /// It holds its lease on purpose, so that is never taken for a leak.
    pub is_long_lived: bool,
}

/// The task that is calling, or under `block_on` the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Caller {
    Task(task::Id),
    Thread(ThreadId),
}

/// Dropping a span runs the subscriber's code, which must not happen under the pool's lock. So the
/// caller's future or lease always keeps a reference to this, and drops it last.
#[derive(Debug)]
pub struct Context {
    /// Part of its line.
    pub label: Option<Arc<str>>,
    /// The innermost limit that it is under.
    pub limit: Option<Arc<Limit>>,
    /// The tracing span that the caller was in. A leak warning is logged inside it.
    pub span: Span,
}

/// A cap on the leases of some of the pool's callers, known as a *bulkhead*.
#[derive(Debug)]
pub struct Limit {
    /// How many they may hold.
    pub most: usize,
    /// The limit that this one was made under, which they count towards too.
    pub outer: Option<Arc<Limit>>,
}

impl Borrower {
    /// The label that it asked under.
    #[inline]
    pub fn label(&self) -> Option<&Arc<str>> {
        self.context.as_ref()?.label.as_ref()
    }

    /// The limits that it is under, innermost first.
    #[inline]
    pub(crate) fn limits(&self) -> impl Iterator<Item = &Arc<Limit>> {
        let innermost = self.context.as_ref().and_then(|context| context.limit.as_ref());
        std::iter::successors(innermost, |limit| limit.outer.as_ref())
    }
}
