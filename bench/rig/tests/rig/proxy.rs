//! Each fault of the proxy, seen from both of its ends.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use pgweir_rig::{Chunk, Cut, Postgres, Proxy, Side, Stall};

use crate::{eventually, psql};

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
async fn a_recording_has_what_each_end_sent_since_it_began() {
    let link = Link::new().await;
    let (client, server) = link.flow();
    pass(&client, &server, b"early");
    link.proxy.record();
    pass(&client, &server, b"ask");
    pass(&server, &client, b"answer");
    drop(client);
    eventually("the client's close is counted", || link.proxy.open() == 0);
    let sent = [(Side::Client, "ask"), (Side::Server, "answer"), (Side::Client, "")];
    assert_eq!(link.proxy.recording(), sent.map(|(from, text)| Chunk { flow: 1, from, bytes: text.as_bytes().into() }));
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

#[tokio::test]
async fn a_round_trip_is_counted_each_time_that_the_server_speaks_after_the_client() {
    let link = Link::new().await;
    let (client, server) = link.flow();
    pass(&server, &client, b"unasked");
    for turn in 0..3 {
        pass(&client, &server, b"one request");
        pass(&client, &server, b"in two writes");
        assert_eq!(link.proxy.round_trips(), turn);
        pass(&server, &client, b"one reply");
        pass(&server, &client, b"in two writes");
        assert_eq!(link.proxy.round_trips(), turn + 1);
    }
}

#[tokio::test]
async fn posing_as_a_pooler_changes_the_process_id_and_changes_it_back_for_a_cancel() {
    const GREETING: &[u8] = b"K\0\0\0\x0c\0\0\0\x07key.";
    let link = Link::new().await;
    link.proxy.pose_as_pooler();
    let (client, mut server) = link.flow();
    server.write_all(GREETING).unwrap();
    let heard = hear(&client, GREETING.len(), Duration::from_secs(20)).unwrap();
    assert_ne!(heard[5..9], GREETING[5..9]);
    // The same bytes in a later reply are somebody's data.
    pass(&server, &client, GREETING);

    let (mut client, server) = link.flow();
    client.write_all(&[b"\0\0\0\x10\x04\xd2\x16\x2e", &heard[5..]].concat()).unwrap();
    assert_eq!(hear(&server, 16, Duration::from_secs(20)).unwrap()[8..], GREETING[5..]);
}

#[tokio::test]
async fn a_drain_tells_a_busy_client_of_a_shutdown_while_its_backend_commits() {
    let postgres = Postgres::start().unwrap();
    postgres.psql("create table gate (); create table written (n int)").unwrap();
    let proxy = Proxy::start(postgres.address()).await.unwrap();
    let write = "do 'begin while not exists (table gate) loop perform pg_sleep(0.01); end loop; insert into written values (1); end'";
    let mut psql = psql(&postgres.url_via(proxy.address()), write);
    let psql = psql.stderr(Stdio::piped()).spawn().unwrap();
    let sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    eventually("the statement runs", || postgres.psql(sleepers).unwrap() == "1");

    proxy.drain();
    let said = String::from_utf8(psql.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("FATAL:  terminating connection due to administrator command"), "{said}");
    postgres.psql("insert into gate default values").unwrap();
    eventually("the write is committed", || postgres.psql("table written").unwrap() == "1");
}
