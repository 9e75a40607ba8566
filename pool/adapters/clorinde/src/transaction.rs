//! Transactions and savepoints. Each is one of pgweir's, and owns the lock on the handle that started it.

use std::marker::PhantomData;
use std::sync::Arc;

use pgweir::{Error, IsolationLevel};

use crate::call::Latest;
use crate::handle::{Handle, Holder, lock};

/// An open transaction, or a savepoint within one. Dropping it rolls it back.
pub type Transaction<'client> = Handle<Open<'client>>;

/// Marks a [`Handle`] as a [`Transaction`].
#[derive(Debug)]
pub struct Open<'client>(PhantomData<&'client mut ()>);

/// Without this, the borrow would end at the transaction's last use and not at its drop. A call on the client in
/// between would then wait for ever.
impl Drop for Open<'_> {
    fn drop(&mut self) {}
}

/// The settings of a transaction that is about to start.
#[derive(Debug)]
#[must_use]
pub struct TransactionBuilder<'client>(pgweir::TransactionBuilder<'static>, Arc<Latest>, Open<'client>);

impl<Kind> Handle<Kind> {
    /// Starts a transaction, or a savepoint if this is one already.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.build_transaction().start().await
    }

    /// The same, with an isolation level, an access mode or settings.
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        self.latest.make_way(None);
        TransactionBuilder(pgweir::TransactionBuilder::on(lock(&self.holder)), self.latest.clone(), Open(PhantomData))
    }
}

macro_rules! options {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("See [`pgweir::TransactionBuilder::", stringify!($name), "`].")]
        pub fn $name(self, $($argument: $type),*) -> Self {
            Self(self.0.$name($($argument),*), self.1, self.2)
        }
    )*};
}

impl<'client> TransactionBuilder<'client> {
    options! {
        isolation_level(level: IsolationLevel);
        read_only(read_only: bool);
        deferrable(deferrable: bool);
        setting(name: impl Into<String>, value: impl Into<String>);
    }

    /// Starts the transaction.
    pub async fn start(self) -> Result<Transaction<'client>, Error> {
        Ok(Handle::new(Holder::Transaction(self.0.start().await?), self.1, self.2))
    }
}

impl Transaction<'_> {
    /// See [`pgweir::Transaction::commit`].
    pub async fn commit(self) -> Result<(), Error> {
        self.end().await.commit().await
    }

    /// See [`pgweir::Transaction::rollback`].
    pub async fn rollback(self) -> Result<(), Error> {
        self.end().await.rollback().await
    }

    async fn end(self) -> pgweir::Transaction<'static> {
        self.latest.make_way(None);
        match std::mem::replace(&mut *self.holder.lock().await, Holder::Ended) {
            Holder::Transaction(transaction) => transaction,
            _ => unreachable!("only `start` makes a transaction, and only this ends one"),
        }
    }
}
