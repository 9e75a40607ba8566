//! The public face of a borrowed connection.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::connector::PgConnector;
use crate::engine;
use crate::pg::Connection;

/// A borrowed [`Connection`], which it dereferences to. Dropping it gives the connection back.
///
/// Whatever state it is in, the next borrower is unharmed: the pool rolls back an open transaction,
/// waits for or cancels a running statement, and resets the session.
#[must_use = "dropping a lease releases its connection"]
pub struct Lease(pub(crate) engine::lease::Lease<PgConnector>);

impl Lease {
    /// Names this lease in [`Pool::holders`](crate::Pool::holders) and in leak reports, as with a route.
    pub fn label(&self, label: impl Into<Arc<str>>) {
        self.0.label(label.into());
    }

    /// Takes the connection out of the pool for good, as `LISTEN` needs. The pool may open another.
    pub fn detach(self) -> Connection {
        *self.0.detach()
    }
}

impl Deref for Lease {
    type Target = Connection;

    #[inline]
    fn deref(&self) -> &Connection {
        self.0.connection()
    }
}

impl DerefMut for Lease {
    #[inline]
    fn deref_mut(&mut self) -> &mut Connection {
        self.0.connection_mut()
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Lease").field(&**self).finish()
    }
}
