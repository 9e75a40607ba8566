//! Takes the place of deadpool-postgres in the code that clorinde generates. Programs use `pgweir-clorinde`.
//!
//! The generated crate always has a module that implements its `GenericClient` for deadpool's types, and a
//! workspace builds that module whether it is used or not. These types let it compile, and can never be made.
//! They need a crate of their own because cargo lets no crate stand in for two.

use std::ops::Deref;

use pgweir_clorinde::{Error, Statement};

/// In place of deadpool's client.
pub enum Client {}

/// In place of what deadpool's client dereferences to.
pub type ClientWrapper = Client;

/// In place of deadpool's transaction.
pub struct Transaction<'client>(&'client Client);

impl Client {
    /// Never called.
    pub async fn prepare_cached(&self, _sql: &str) -> Result<Statement, Error> {
        match *self {}
    }
}

impl Transaction<'_> {
    /// Never called.
    pub async fn prepare_cached(&self, _sql: &str) -> Result<Statement, Error> {
        match *self.0 {}
    }
}

impl Deref for Client {
    type Target = pgweir_clorinde::Client;

    fn deref(&self) -> &Self::Target {
        match *self {}
    }
}

impl<'client> Deref for Transaction<'client> {
    type Target = pgweir_clorinde::Transaction<'client>;

    fn deref(&self) -> &Self::Target {
        match *self.0 {}
    }
}
