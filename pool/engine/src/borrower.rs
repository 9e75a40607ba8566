//! Who is asking for a connection.

use std::panic::Location;
use std::sync::Arc;

use tokio::task;
use tracing::Span;

/// The line that borrowed. The compiler supplies it, so it costs a pointer and no stack trace.
pub type Site = &'static Location<'static>;

/// A caller, as waiters and leases record it.
#[derive(Clone, Debug)]
pub struct Borrower {
    pub(crate) site: Site,
    /// `None` under `block_on`. Comparing tasks shows when a holder is also a waiter.
    pub(crate) task: Option<task::Id>,
    /// Most callers have neither a label nor a span, and then a borrower allocates nothing.
    pub(crate) context: Option<Arc<Context>>,
}

/// Dropping a span runs the subscriber's code, which must not happen under the pool's lock. So the
/// caller's future or lease always keeps a reference to this, and drops it last.
#[derive(Debug)]
pub(crate) struct Context {
    pub label: Option<Arc<str>>,
    /// The tracing span that the caller was in. A leak warning is logged inside it.
    pub span: Span,
}

impl Context {
    fn current(label: Option<&Arc<str>>) -> Option<Arc<Self>> {
        let span = Span::current();
        (label.is_some() || !span.is_none()).then(|| Arc::new(Self { label: label.cloned(), span }))
    }
}

impl Borrower {
    /// A caller at this line, in the current task and tracing span.
    #[inline]
    pub fn current(site: Site, label: Option<&Arc<str>>) -> Self {
        let may_have_context = label.is_some() || tracing::level_enabled!(tracing::Level::WARN);
        let context = if may_have_context { Context::current(label) } else { None };
        Self { site, task: task::try_id(), context }
    }

    pub(crate) fn label(&self) -> Option<&Arc<str>> {
        self.context.as_ref()?.label.as_ref()
    }

    pub(crate) fn span(&self) -> Span {
        self.context.as_ref().map_or_else(Span::none, |context| context.span.clone())
    }
}
