//! Stands in front of the real server and changes what it says, for the faults that no honest server commits.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use pgweir_rig::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::driver::AnyConnection;
use crate::examiner::listen_to;
use crate::scene::Scene;
use crate::wire::{Error, Target};

/// Gets each of the server's messages, with its header, and gives the bytes to send in its place. `None` hangs up.
pub type Change = fn(Vec<u8>) -> Option<Vec<u8>>;

/// Returns a login, not yet begun, to a server whose messages are changed in this way.
pub async fn meddled_login(
    scene: &Scene,
    change: Change,
) -> impl Future<Output = Result<AnyConnection, Error>> + use<> {
    let (driver, server) = (scene.driver(), scene.target.address);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a port is free");
    // A second proxy, so that a failure shows the messages as the connection got them. The examiner keeps it.
    let network = Arc::new(Proxy::start(listener.local_addr().expect("it is bound")).await.expect("a port is free"));
    listen_to(&network);
    // It may end with an error when either end hangs up, and that is no fault.
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
        let (mut from_server, mut to_server) = TcpStream::connect(server).await?.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
        loop {
            let (tag, length) = (from_server.read_u8().await?, from_server.read_u32().await?);
            let mut body = vec![0; length as usize - 4];
            from_server.read_exact(&mut body).await?;
            match change([&[tag], &length.to_be_bytes()[..], &body].concat()) {
                Some(bytes) => to_client.write_all(&bytes).await?,
                None => return io::Result::Ok(()),
            }
        }
    });
    let target = Target { address: network.address(), ..scene.target.clone() };
    async move { (driver.connect)(&target).await }
}
