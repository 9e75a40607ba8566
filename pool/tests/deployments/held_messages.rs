//! pgcat holds each extended-protocol message until the next Sync, and lets a simple Query overtake them. A relay
//! that does only that stands in for it.

use std::io;
use std::net::SocketAddr;

use pgweir_rig::{Postgres, Proxy};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::{PATIENCE, builder, text_of};

/// A message's length and body, which is all that a start-up message has.
async fn read_body(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await?;
    let mut body = length.to_be_bytes().to_vec();
    body.resize(length as usize, 0);
    from.read_exact(&mut body[4..]).await?;
    Ok(body)
}

async fn relay(client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
    to_server.write_all(&read_body(&mut from_client).await?).await?;
    let mut held = Vec::new();
    loop {
        let message = [vec![from_client.read_u8().await?], read_body(&mut from_client).await?].concat();
        match message[0] {
            b'P' | b'B' | b'D' | b'E' | b'C' => held.extend(message),
            b'S' | b'H' => to_server.write_all(&[std::mem::take(&mut held), message].concat()).await?,
            _ => to_server.write_all(&message).await?,
        }
    }
}

#[tokio::test]
async fn no_query_is_sent_behind_messages_that_a_pooler_may_be_holding() {
    let postgres = Postgres::start().unwrap();
    let pooler = Proxy::start(postgres.address()).await.unwrap();
    pooler.pose_as_pooler();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, upstream) = (postgres.url_via(listener.local_addr().unwrap()) + "?sslmode=disable", pooler.address());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, upstream));
        }
    });

    let pool = builder(&url).max_size(1).build().unwrap();
    let calls = async {
        for _ in 0..3 {
            pool.acquire().await.unwrap().batch_execute("set work_mem = '7MB'").await.unwrap();
            let mut lease = pool.acquire().await.unwrap();
            assert_eq!(lease.simple_query("show work_mem").await.unwrap()[0].get::<_, &str>(0), "4MB");
            let mut transaction = lease.transaction().await.unwrap();
            transaction.batch_execute("set local work_mem = '8MB'").await.unwrap();
            assert_eq!(text_of(&mut transaction, "show work_mem").await, "8MB");
            transaction.commit().await.unwrap();
        }
    };
    timeout(PATIENCE, calls).await.expect("it hangs");
    assert_eq!(pooler.opened(), 1);
}
