//! Puts any pool behind one type, so that the tests are compiled once and not again with each edit of a pool.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::session::{Dialer, HasSession, Session};
use crate::wire::Target;
use crate::{Config, Driver, Error, Gauges};

/// What the workshop needs from a pool. [`subject!`](crate::subject) implements it for yours.
pub trait Lends: Send + Sync + 'static {
    /// The guard that a borrower holds.
    type Lease: DerefMut<Target: HasSession> + Send + 'static;

    /// Makes the pool.
    fn new(config: Config) -> Self;

    /// Borrows a connection.
    #[track_caller]
    fn acquire(&self) -> impl Future<Output = Result<Self::Lease, Error>> + Send;

    /// Reads the gauges.
    fn gauges(&self) -> Gauges;
}

/// Stands in until step 2. A type's own method is chosen before a trait's, so yours takes over once you write it.
pub trait NoGaugesYet {
    /// Fails the test that called it.
    fn gauges(&self) -> Gauges {
        panic!("Pool has no gauges yet. Add the method `pub fn gauges(&self) -> Gauges`.")
    }
}

impl<T> NoGaugesYet for T {}

/// Makes a [`Subject`] of a module that has a `Pool` and a `Lease`.
#[macro_export]
macro_rules! subject {
    ($module:ident) => {{
        struct Adapter($module::Pool);

        impl $crate::Lends for Adapter {
            type Lease = $module::Lease;

            fn new(config: $crate::Config) -> Self {
                Self($module::Pool::new(config))
            }

            fn acquire(&self) -> impl Future<Output = Result<Self::Lease, $crate::Error>> + Send {
                self.0.acquire()
            }

            fn gauges(&self) -> $crate::Gauges {
                #[allow(unused_imports)]
                use $crate::NoGaugesYet;
                self.0.gauges()
            }
        }

        $crate::Subject::of::<Adapter>()
    }};
}

/// A kind of pool: yours, a stage of the solution, or pgweir.
#[derive(Clone, Copy)]
pub struct Subject {
    pub(crate) new_pool: fn(Config) -> AnyPool,
    /// The wire track's connection, if the pool is to run on that and not on pgweir's.
    pub(crate) driver: Option<Driver>,
    /// The benchmark calls the pool directly, since [`AnyPool`] allocates on every acquire.
    #[cfg(feature = "lab")]
    pub(crate) new_contestant: crate::lab::speed::NewContestant,
}

impl Subject {
    pub(crate) const PGWEIR: Self = Self::of::<pgweir::Pool>();

    /// The subject for this type of pool.
    pub const fn of<P: Lends>() -> Self {
        Self {
            new_pool: |config| AnyPool(Arc::new(P::new(config))),
            driver: None,
            #[cfg(feature = "lab")]
            new_contestant: crate::lab::speed::contestant::<P>,
        }
    }

    /// The same pool, on this kind of connection.
    pub const fn on(self, driver: Driver) -> Self {
        Self { driver: Some(driver), ..self }
    }

    /// The default settings for a pool of this kind.
    pub(crate) fn config(&self, target: Target, max_size: usize) -> Config {
        Config::new(Dialer { target, driver: self.driver }, max_size)
    }
}

pub(crate) type AnyLease = Box<dyn DerefMut<Target = dyn Session> + Send>;

struct Lent<Lease>(Lease);

impl<Lease: Deref<Target: HasSession>> Deref for Lent<Lease> {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        self.0.session()
    }
}

impl<Lease: DerefMut<Target: HasSession>> DerefMut for Lent<Lease> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0.session_mut()
    }
}

#[derive(Clone)]
pub(crate) struct AnyPool(Arc<dyn Boxed>);

impl AnyPool {
    #[track_caller]
    pub fn acquire(&self) -> BoxFuture<'_, Result<AnyLease, Error>> {
        self.0.boxed_acquire()
    }

    pub fn gauges(&self) -> Gauges {
        self.0.boxed_gauges()
    }
}

trait Boxed: Send + Sync {
    #[track_caller]
    fn boxed_acquire(&self) -> BoxFuture<'_, Result<AnyLease, Error>>;
    fn boxed_gauges(&self) -> Gauges;
}

impl<P: Lends> Boxed for P {
    fn boxed_acquire(&self) -> BoxFuture<'_, Result<AnyLease, Error>> {
        let acquire = self.acquire();
        Box::pin(async { Ok(Box::new(Lent(acquire.await?)) as AnyLease) })
    }

    fn boxed_gauges(&self) -> Gauges {
        self.gauges()
    }
}

impl Lends for pgweir::Pool {
    type Lease = pgweir::Lease;

    fn new(config: Config) -> Self {
        let builder = config.dialer.target.builder().max_size(config.max_size).acquire_timeout(config.acquire_timeout);
        builder.build().expect("the workshop's settings are valid")
    }

    fn acquire(&self) -> impl Future<Output = Result<Self::Lease, Error>> + Send {
        futures_util::TryFutureExt::map_err(self.acquire(), |error| Error::Database(error.into()))
    }

    fn gauges(&self) -> Gauges {
        let pgweir::Status { active, idle, total, waiting, .. } = self.status();
        Gauges { active, idle, total, waiting }
    }
}
