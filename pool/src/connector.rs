//! Joins the two halves: tells the engine how to look after a PostgreSQL connection.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use pgweir_engine::{
    Condition, Connector, Description, Fitness, Nanos, Poolable, Refusal, Settings, Shared, SlotId, Tokio, Unfit,
    Usage, Validation, Watch,
};

use crate::advice::Adviser;
use crate::pg::connect::{Dialer, Purpose};
use crate::pg::driver::Monitor;
use crate::pg::error::{BadSetting, Error, Problem};
use crate::pg::query::{Connection, Home, Supplier};

pub(crate) type Engine = Shared<PgConnector>;

pub(crate) struct PgConnector {
    pub dialer: Arc<Dialer>,
    pub adviser: Adviser,
    supplier: Option<Arc<dyn Supplier>>,
}

/// Lets a connection find its pool, without keeping the pool alive.
#[derive(Default)]
struct WayHome(OnceLock<Weak<Engine>>);

pub(crate) fn start_engine(dialer: Arc<Dialer>, settings: Settings) -> Result<Arc<Engine>, Error> {
    let runtime = Tokio::start().map_err(|cause| Error::new(BadSetting::NoThread(cause)))?;
    dialer.context.log.start_timing();
    let way_home = Arc::new(WayHome::default());
    // Replacing a connection that is found dead on first use is the last step of validation.
    let supplier = (settings.validation != Validation::Off).then(|| way_home.clone() as _);
    let adviser = Adviser::new(settings.clone(), dialer.context.options.reset_session);
    let engine = Shared::new(PgConnector { dialer, adviser, supplier }, settings, runtime);
    way_home.0.get_or_init(|| Arc::downgrade(&engine));
    Ok(engine)
}

/// `limit` is the time that the caller was allowed.
#[cold]
pub(crate) fn explain(refusal: Refusal<Error>, limit: Duration) -> Error {
    match refusal {
        Refusal::TimedOut(shortage) => Error::new(Problem::TimedOut { limit, shortage }),
        Refusal::QueueFull(shortage) => Error::new(Problem::QueueFull(shortage)),
        Refusal::Connect(error) => error,
        Refusal::Closed => Error::new(Problem::Closed),
    }
}

impl Supplier for WayHome {
    fn replace(
        &self,
        slot: SlotId,
        unfit: Unfit<Error>,
        limit: Option<Duration>,
    ) -> BoxFuture<'_, Result<Connection, Error>> {
        Box::pin(async move {
            let engine = self.0.get().and_then(Weak::upgrade).ok_or_else(|| Error::new(Problem::Closed))?;
            let limit = limit.unwrap_or(engine.settings().acquire_timeout.duration());
            let lease = engine.replace(slot, unfit, limit.into()).await.map_err(|refusal| explain(refusal, limit))?;
            // It goes into the borrower's own lease, which releases whichever slot its connection names.
            Ok(*lease.into_connection())
        })
    }
}

impl Connector for PgConnector {
    /// Boxed, so that a hand-off moves a pointer.
    type Connection = Box<Connection>;
    type Runtime = Tokio;

    async fn connect(&self, slot: SlotId) -> Result<Box<Connection>, Error> {
        let (mut connection, survey) = self.dialer.connect(Purpose::Pool).await?;
        self.adviser.consider(survey);
        connection.home = Some(Home { slot, supplier: self.supplier.clone() });
        Ok(Box::new(connection))
    }
}

/// Public only because it is part of a public trait's impl. Other crates cannot name it.
#[derive(Clone)]
pub struct Watcher(Arc<Monitor>);

#[doc(hidden)]
impl Poolable for Box<Connection> {
    type Watch = Watcher;
    type Error = Error;

    #[inline]
    fn slot(&self) -> SlotId {
        self.home.as_ref().expect("the engine has only connections that were opened for it").slot
    }

    fn watch(&self) -> Watcher {
        Watcher(self.driver.monitor.clone())
    }

    #[inline]
    fn probe(&self) -> bool {
        self.driver.is_silent()
    }

    async fn ping(&mut self) -> Fitness<Error> {
        Connection::ping(self, false).await
    }

    async fn verify(&mut self) -> Fitness<Error> {
        Connection::ping(self, true).await
    }

    #[inline]
    fn inspect(&mut self) -> Condition {
        Connection::inspect(self)
    }

    async fn clean(&mut self, expected_in: Nanos) -> Fitness<Error> {
        Connection::clean(self, expected_in.duration()).await
    }

    async fn close(self) {
        Connection::close(*self).await;
    }
}

impl Watch for Watcher {
    #[inline]
    fn usage(&self) -> Usage {
        self.0.usage()
    }

    fn describe(&self) -> Description {
        self.0.describe()
    }

    async fn sever(self) {
        self.0.sever().await;
    }
}
