//! Runs the code that clorinde generates on a pgweir pool, unedited.
//!
//! That code names the types of tokio-postgres, so this crate has the same names, and `clorinde.toml` puts it in that crate's
//! place. `docs/with-others.md` has the steps. Errors and cancel safety are those of [`pgweir::Connection`].

mod call;
mod encoded;
mod handle;
mod transaction;

pub use call::RowStream;
#[doc(hidden)]
pub use fallible_iterator;
pub use handle::{Client, Handle, ToStatement};
pub use pgweir::{Error, IsolationLevel, Row, Statement, types};
pub use transaction::{Open, Transaction, TransactionBuilder};

/// Gives a pool deadpool's `get`.
pub trait PoolExt {
    /// Like [`Pool::acquire`](pgweir::Pool::acquire). Reports name the line that calls this.
    #[track_caller]
    fn get(&self) -> impl Future<Output = Result<Client, Error>> + Send;
}

impl PoolExt for pgweir::Pool {
    fn get(&self) -> impl Future<Output = Result<Client, Error>> + Send {
        futures_util::TryFutureExt::map_ok(self.acquire(), Client::from)
    }
}
