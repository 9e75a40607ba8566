//! Each fault of the proxy, seen from both of its ends.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use pgweir_rig::{Cut, Proxy, Stall};

use crate::eventually;

const MOMENT: Duration = Duration::from_millis(50);

struct Link {
    proxy: Proxy,
    listener: TcpListener,
}

impl Link {
    async fn new() -> Link {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Link { proxy: Proxy::start(listener.local_addr().unwrap()).await.unwrap(), listener }
    }

    /// The client's end and the server's end of a new flow.
    fn flow(&self) -> (TcpStream, TcpStream) {
        (TcpStream::connect(self.proxy.address()).unwrap(), self.listener.accept().unwrap().0)
    }
}

fn hear(mut end: &TcpStream, length: usize, patience: Duration) -> Result<Vec<u8>, ErrorKind> {
    end.set_read_timeout(Some(patience)).unwrap();
    let mut bytes = vec![0; length];
    end.read_exact(&mut bytes).map(|()| bytes).map_err(|error| error.kind())
}

/// Sends `bytes`, checks that they arrive, and returns how long that took.
#[track_caller]
fn pass(mut from: &TcpStream, to: &TcpStream, bytes: &[u8]) -> Duration {
    let start = Instant::now();
    from.write_all(bytes).unwrap();
    assert_eq!(hear(to, bytes.len(), Duration::from_secs(20)).unwrap(), bytes);
    start.elapsed()
}

#[track_caller]
fn assert_swallowed(mut from: &TcpStream, to: &TcpStream) {
    from.write_all(b"?").unwrap();
    assert_eq!(hear(to, 1, MOMENT), Err(ErrorKind::WouldBlock));
}

#[track_caller]
fn assert_reset(end: &TcpStream) {
    assert_eq!(hear(end, 1, Duration::from_secs(20)), Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn a_large_stream_and_its_close_arrive_intact() {
    let link = Link::new().await;
    link.proxy.set_latency(Duration::from_millis(1));
    let (mut client, mut server) = link.flow();
    let sent: Vec<u8> = (0..8_000_000u32).map(|n| (n % 251) as u8).collect();
    let copy = sent.clone();
    thread::spawn(move || client.write_all(&copy).unwrap());
    let mut received = Vec::new();
    server.read_to_end(&mut received).unwrap();
    assert!(received == sent);
    assert_eq!((link.proxy.opened(), link.proxy.open()), (1, 0));
}

#[tokio::test]
async fn a_frozen_flow_holds_back_bytes_and_close_until_thawed_while_new_flows_work() {
    let link = Link::new().await;
    let (client, server) = link.flow();
    link.proxy.freeze();
    assert_swallowed(&client, &server);
    drop(client);
    eventually("the client's close is counted", || link.proxy.open() == 0);
    assert_eq!(link.proxy.frozen(), 1);
    let (new_client, new_server) = link.flow();
    pass(&new_client, &new_server, b"new");

    link.proxy.thaw();
    assert_eq!(hear(&server, 1, Duration::from_secs(20)).unwrap(), b"?");
    assert_eq!(hear(&server, 1, Duration::from_secs(20)), Err(ErrorKind::UnexpectedEof));
}

#[tokio::test]
async fn cutting_resets_both_ends() {
    let link = Link::new().await;
    let (client, server) = link.flow();
    link.proxy.cut();
    assert_eq!(link.proxy.open(), 0);
    assert_reset(&client);
    assert_reset(&server);
}

#[tokio::test]
async fn a_forgotten_flow_is_silent_until_it_is_used_and_then_reset() {
    let link = Link::new().await;
    let (mut client, server) = link.flow();
    pass(&client, &server, b"hello");
    link.proxy.forget_idle_after(MOMENT);
    assert_eq!(hear(&client, 1, 2 * MOMENT), Err(ErrorKind::WouldBlock));
    client.write_all(b"?").unwrap();
    assert_reset(&client);
}

#[tokio::test]
async fn a_black_holed_flow_swallows_what_it_is_sent() {
    let link = Link::new().await;
    let (client, server) = link.flow();
    pass(&client, &server, b"hello");
    link.proxy.black_hole_idle_after(MOMENT);
    thread::sleep(2 * MOMENT);
    assert_swallowed(&client, &server);
}

#[tokio::test]
async fn a_tripwire_cuts_once_before_or_after_the_server_hears() {
    let link = Link::new().await;
    let (mut client, server) = link.flow();
    link.proxy.cut_on("COMMIT", Cut::BeforeServer);
    pass(&client, &server, b"COM");
    client.write_all(b"MIT").unwrap();
    assert_reset(&server);

    let (client, mut server) = link.flow();
    pass(&client, &server, b"COMMIT");
    link.proxy.cut_on("COMMIT", Cut::AfterServer);
    pass(&client, &server, b"COMMIT");
    server.write_all(b"done").unwrap();
    assert_reset(&client);
}

#[tokio::test]
async fn a_stalled_start_up_gets_as_far_as_was_asked() {
    let link = Link::new().await;
    link.proxy.stall_next(Stall::AfterAccept);
    let (client, server) = link.flow();
    assert_swallowed(&client, &server);

    link.proxy.stall_next(Stall::InTls);
    let (mut client, server) = link.flow();
    client.write_all(b"may I?").unwrap();
    assert_eq!(hear(&client, 1, Duration::from_secs(20)).unwrap(), b"S");
    assert_swallowed(&client, &server);

    link.proxy.stall_next(Stall::InAuthentication);
    let (client, server) = link.flow();
    pass(&client, &server, b"start-up");
    pass(&server, &client, b"R...");
    assert_swallowed(&client, &server);
}

#[tokio::test]
async fn each_delay_holds_bytes_back_for_at_least_its_time() {
    let link = Link::new().await;
    link.proxy.delay_connects(MOMENT);
    let start = Instant::now();
    let (client, server) = link.flow();
    pass(&client, &server, b"hello");
    assert!(start.elapsed() >= MOMENT);

    link.proxy.delay_cancels(MOMENT);
    assert!(pass(&client, &server, b"\0\0\0\x10\x04\xd2\x16\x2epid.key.") >= MOMENT);
    assert_eq!(link.proxy.cancels(), 1);

    link.proxy.trickle_replies(true);
    assert!(pass(&server, &client, &[7; 501]) >= MOMENT);

    link.proxy.set_latency(MOMENT);
    assert!(pass(&client, &server, b"far") >= MOMENT);
}
