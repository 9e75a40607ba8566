//! A hyper server on loopback that runs a load's handler, and the keep-alive clients that call it.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use hyper::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use pgweir::Pool;
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::time::{sleep, sleep_until, timeout};

use crate::diagnosis::scene::{Request, Scene};
use crate::harness::http::Client;

/// Callers who each keep one connection, and wait for a reply before they ask again.
#[derive(Clone, Copy)]
pub(super) struct Clients {
    pub count: usize,
    /// The mean pause between a reply and the next request.
    pub pause: Duration,
    /// After this long a client hangs up and opens another connection, and hyper drops the handler.
    pub timeout: Duration,
}

pub(super) struct Site {
    scene: Scene,
    address: SocketAddr,
}

impl Site {
    /// As in any hyper service, the requests of one connection all run on that connection's task.
    pub async fn start<R: Request>(
        scene: &Scene,
        pool: &Pool,
        handler: impl Fn(Pool) -> R + Clone + Send + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let site = Self { scene: scene.clone(), address: listener.local_addr()? };
        let (recorder, pool) = (scene.clone(), pool.clone());
        let service = service_fn(move |_| {
            let (scene, request) = (recorder.clone(), handler(pool.clone()));
            async move {
                if let Err(error) = request.await {
                    scene.record().errors.extend(error.diagnosis().cloned());
                }
                Ok::<_, Infallible>(Response::new(String::new()))
            }
        });
        scene.at::<(), _>(0.0, async move |_| {
            loop {
                let (socket, _) = listener.accept().await?;
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()));
            }
        });
        Ok(site)
    }

    /// The clients arrive at that second. They have a thread of their own, since a service that blocks its workers
    /// does not stop its callers' clocks. The thread ends when the load does.
    pub fn visit(&self, second: f64, clients: Clients) -> &Self {
        let (address, start) = (self.address, self.scene.clock().instant(second));
        let (mut report, outcome) = oneshot::channel();
        thread::spawn(move || {
            let crowd = async {
                sleep_until(start).await;
                tokio::select! {
                    ended = try_join_all((0..clients.count).map(|_| clients.browse(address))) => ended.map(drop),
                    () = report.closed() => Ok(()),
                }
            };
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            let ended = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(crowd));
            report.send(ended)
        });
        self.scene.at(0.0, async |_| outcome.await?);
        self
    }
}

impl Clients {
    async fn browse(self, address: SocketAddr) -> Result<()> {
        let mut client = Client::connect(address).await?;
        loop {
            sleep(self.pause.mul_f64(2.0 * fastrand::f64())).await;
            match timeout(self.timeout, client.get("/")).await {
                Ok(reply) => drop(reply?),
                Err(_elapsed) => client = Client::connect(address).await?,
            }
        }
    }
}
