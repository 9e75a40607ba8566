//! The public face of a borrowed connection.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::connector::PgConnector;
use crate::pg::query::Connection;

/// A borrowed [`Connection`], which it dereferences to. Dropping it gives the connection back.
///
/// Whatever state it is in, the next borrower is unharmed: the pool rolls back an open transaction,
/// waits for or cancels a running statement, and resets the session.
#[must_use = "dropping a lease releases its connection"]
pub struct Lease(pub(crate) pgweir_engine::Lease<PgConnector>);

impl Lease {
    /// Names this lease in reports, as [`Pool::labelled`](crate::Pool::labelled) does.
    pub fn label(&self, label: impl Into<Arc<str>>) {
        let label = label.into();
        self.0.amend(|borrower| borrower.renamed = Some(label));
    }

    /// Marks this lease as held on purpose, as for an advisory lock that elects a leader. It is then
    /// never reported or reclaimed as a leak.
    pub fn mark_long_lived(&self) {
        self.0.amend(|borrower| borrower.is_long_lived = true);
    }

    /// Takes the connection out of the pool for good. The pool may open another.
    pub fn detach(self) -> Connection {
        let mut connection = *self.0.detach().0;
        connection.home = None;
        connection.driver.timer.set_deadline(None);
        connection
    }
}

impl Deref for Lease {
    type Target = Connection;

    #[inline]
    fn deref(&self) -> &Connection {
        &self.0.0
    }
}

impl DerefMut for Lease {
    #[inline]
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0.0
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Lease").field(&**self).finish()
    }
}
