//! The two listeners, from binding to a graceful end.

use std::convert::Infallible;
use std::fmt;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::reply::Reply;
use crate::{App, Settings};

/// The acquire timeout is for requests, and can be shorter than the first connects take.
const START_LIMIT: Duration = Duration::from_secs(10);
/// How long the requests in flight get to finish.
const REQUEST_GRACE: Duration = Duration::from_secs(10);
/// A lease that is still out after them is leaked or hopeless, so the pool need not wait long.
const POOL_GRACE: Duration = Duration::from_millis(500);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const LOOK_FOR_STUCK_EVERY: Duration = Duration::from_millis(250);

/// Why the server could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The settings contradict each other, or the database cannot be used.
    #[error(transparent)]
    Pool(#[from] pgweir::Error),
    /// An address is taken or not this machine's.
    #[error("cannot listen on {address}: {cause}; choose another address with --{flag}")]
    #[allow(missing_docs)]
    Listen { flag: &'static str, address: SocketAddr, cause: io::Error },
}

/// Where a server is listening.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Addresses {
    /// For requests.
    pub public: SocketAddr,
    /// For the instruments.
    pub admin: SocketAddr,
}

impl fmt::Display for Addresses {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Serving on http://{} with the instruments on http://{}", self.public, self.admin)
    }
}

/// A server that has its ports and has reached its database.
pub struct Server {
    app: Arc<App>,
    addresses: Addresses,
    public: TcpListener,
    admin: TcpListener,
}

impl Server {
    /// Binds, and builds the pool from `database` and the settings. A database that cannot be used is an
    /// error now, and not at the first request.
    pub async fn start(database: pgweir::Builder, settings: Settings) -> Result<Self, StartError> {
        let app = App::new(database, settings)?;
        let (public, public_address) = bind("listen", app.settings.listen).await?;
        let (admin, admin_address) = bind("admin", app.settings.admin).await?;
        app.pool.within(START_LIMIT).ready().await?;
        Ok(Self { app, addresses: Addresses { public: public_address, admin: admin_address }, public, admin })
    }

    /// Where it listens.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// What it started with.
    pub fn app(&self) -> Arc<App> {
        self.app.clone()
    }

    /// Serves until `stop` completes. Then it lets the requests in flight finish, and closes the pool.
    pub async fn run_until(self, stop: impl Future<Output = ()>) {
        let app = self.app();
        let current = move || app.clone();
        self.run_with(current, |app, request| async move { app.instruments(request).await }, stop).await;
    }

    /// The same for a caller that replaces the app while it runs, and has pages of its own on the admin listener.
    pub async fn run_with<Handling: Future<Output = Reply> + Send + 'static>(
        self,
        current: impl Fn() -> Arc<App> + Clone + Send + Sync + 'static,
        pages: impl Fn(Arc<App>, Request<Incoming>) -> Handling + Clone + Send + 'static,
        stop: impl Future<Output = ()>,
    ) {
        let connections = GracefulShutdown::new();
        let routes = |app: Arc<App>, request| async move {
            app.handle(request).await.unwrap_or_else(|failure| failure.reply(app.settings.hide_diagnosis))
        };
        let investigating = async {
            loop {
                sleep(LOOK_FOR_STUCK_EVERY).await;
                current().investigate_if_stuck().await;
            }
        };
        tokio::select! {
            () = stop => {}
            never = accept(self.public, &connections, current.clone(), routes) => match never {},
            never = accept(self.admin, &connections, current.clone(), pages) => match never {},
            never = investigating => never,
        }
        if timeout(REQUEST_GRACE, connections.shutdown()).await.is_err() {
            tracing::warn!("some requests were still running after {REQUEST_GRACE:?}");
        }
        current().pool.close(POOL_GRACE).await;
    }
}

/// Takes over Ctrl-C and SIGTERM from now on, and gives a future that completes on either.
pub fn signalled() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Sends the pool's warnings, and the server's, to standard error.
pub fn log_to_stderr() {
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
}

async fn bind(flag: &'static str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound =
        TcpListener::bind(address).await.and_then(|listener| listener.local_addr().map(|local| (listener, local)));
    bound.map_err(|cause| StartError::Listen { flag, address, cause })
}

async fn accept<Handling: Future<Output = Reply> + Send + 'static>(
    listener: TcpListener,
    connections: &GracefulShutdown,
    current: impl Fn() -> Arc<App> + Clone + Send + 'static,
    handle: impl Fn(Arc<App>, Request<Incoming>) -> Handling + Clone + Send + 'static,
) -> Infallible {
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                // Most likely out of file descriptors, which trying again at once would not mend.
                tracing::warn!(%error, "could not accept a connection");
                sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        let (current, handle) = (current.clone(), handle.clone());
        let service = service_fn(move |request| {
            let handling = handle(current(), request);
            async { Ok::<_, Infallible>(handling.await) }
        });
        // Without a timer, hyper's limit on slow request headers does nothing.
        let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service);
        tokio::spawn(connections.watch(connection));
    }
}
