//! Puts any connection of the wire track behind one type, as `subject` does for pools.

use futures_util::future::BoxFuture;
use tokio::net::TcpStream;

use crate::wire::{Error, Frame, Row, Target};

/// A kind of connection: yours, or a stage of the solution. [`driver!`](crate::driver) makes one.
#[derive(Clone, Copy)]
pub struct Driver {
    /// `Wire::new`.
    pub new_wire: fn(TcpStream) -> Box<dyn Receives>,
    /// `Connection::connect`.
    pub connect: fn(&Target) -> BoxFuture<'_, Result<AnyConnection, Error>>,
}

/// What the workshop needs from a `Wire`.
pub trait Receives: Send {
    /// `Wire::receive`.
    fn receive(&mut self) -> BoxFuture<'_, Result<Frame, Error>>;
}

/// A connection of any [`Driver`].
pub type AnyConnection = Box<dyn Queries>;

/// What the workshop needs from a `Connection`. The starting file describes each method.
#[allow(missing_docs)]
pub trait Queries: Send + Sync {
    fn backend_pid(&self) -> i32;
    fn simple_query<'call>(&'call mut self, sql: &'call str) -> Reply<'call>;
    fn in_transaction(&self) -> bool;
    fn query<'call>(&'call mut self, sql: &'call str, values: &'call [Option<&str>]) -> Reply<'call>;
    fn is_closed(&self) -> bool;
    fn is_busy(&self) -> bool;
    fn close(self: Box<Self>) -> BoxFuture<'static, ()>;
}

/// A query under way.
pub type Reply<'call> = BoxFuture<'call, Result<Vec<Row>, Error>>;

/// Stands in for each method until its step, in a file that came from `--show`. A type's own method is chosen before
/// a trait's, so yours takes over once you write it.
#[allow(missing_docs, async_fn_in_trait)]
pub trait NotWrittenYet: Sized {
    async fn connect(_: &Target) -> Result<Self, Error> {
        add("async fn connect(target: &Target) -> Result<Self, Error>")
    }
    fn backend_pid(&self) -> i32 {
        add("fn backend_pid(&self) -> i32")
    }
    async fn simple_query(&mut self, _: &str) -> Result<Vec<Row>, Error> {
        add("async fn simple_query(&mut self, sql: &str) -> Result<Vec<Row>, Error>")
    }
    fn in_transaction(&self) -> bool {
        add("fn in_transaction(&self) -> bool")
    }
    async fn query(&mut self, _: &str, _: &[Option<&str>]) -> Result<Vec<Row>, Error> {
        add("async fn query(&mut self, sql: &str, values: &[Option<&str>]) -> Result<Vec<Row>, Error>")
    }
    fn is_closed(&self) -> bool {
        add("fn is_closed(&self) -> bool")
    }
    fn is_busy(&self) -> bool {
        add("fn is_busy(&self) -> bool")
    }
    async fn close(self) {
        add("async fn close(mut self)")
    }
}

impl<T> NotWrittenYet for T {}

fn add(signature: &str) -> ! {
    panic!("Connection lacks a method. Add `pub {signature}`.")
}

/// Makes a [`Driver`] of a module that has a `Wire` and a `Connection`.
#[macro_export]
macro_rules! driver {
    ($module:ident) => {{
        use futures_util::future::BoxFuture;
        #[allow(unused_imports)]
        use $crate::driver::NotWrittenYet;
        use $crate::driver::Reply;
        use $crate::wire::{Error, Frame};
        use $module::{Connection, Wire};

        struct Adapter<T>(T);

        impl $crate::driver::Receives for Adapter<Wire> {
            fn receive(&mut self) -> BoxFuture<'_, Result<Frame, Error>> {
                Box::pin(self.0.receive())
            }
        }

        impl $crate::driver::Queries for Adapter<Connection> {
            fn backend_pid(&self) -> i32 {
                Connection::backend_pid(&self.0)
            }
            fn simple_query<'call>(&'call mut self, sql: &'call str) -> Reply<'call> {
                Box::pin(Connection::simple_query(&mut self.0, sql))
            }
            fn in_transaction(&self) -> bool {
                Connection::in_transaction(&self.0)
            }
            fn query<'call>(&'call mut self, sql: &'call str, values: &'call [Option<&str>]) -> Reply<'call> {
                Box::pin(Connection::query(&mut self.0, sql, values))
            }
            fn is_closed(&self) -> bool {
                Connection::is_closed(&self.0)
            }
            fn is_busy(&self) -> bool {
                Connection::is_busy(&self.0)
            }
            fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
                Box::pin(Connection::close(self.0))
            }
        }

        $crate::Driver {
            new_wire: |socket| Box::new(Adapter(Wire::new(socket))),
            connect: |target| Box::pin(async { Ok(Box::new(Adapter(Connection::connect(target).await?)) as _) }),
        }
    }};
}
