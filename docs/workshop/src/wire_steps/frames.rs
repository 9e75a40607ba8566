//! Step 1: where one message ends and the next begins.
//!
//! The learner cannot send yet, so each test writes its requests before it hands the socket over.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::BytesMut;
use pgweir_rig::Side;
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::calls::ended;
use crate::driver::Receives;
use crate::examiner::{CLEARTEXT_DATABASE, suspect};
use crate::scene::{Scene, a_moment, soon};
use crate::track::tests;
use crate::traffic::{Message, Shape};
use crate::wire::Frame;

tests![
    a_message_is_a_tag_and_a_body,
    messages_that_arrive_together_come_out_one_at_a_time,
    a_message_that_arrives_in_pieces_is_put_together,
    a_message_may_be_far_longer_than_one_read,
    a_receive_that_is_dropped_loses_no_bytes,
    a_closed_socket_is_an_error,
    an_impossible_length_is_refused_at_once,
];

const A_MESSAGE: &[u8] = b"C\0\0\0\x0dSELECT 1\0";
const WORKS: &str = "the test's own socket works";

/// Asks the real server to log in, then sends this SQL, an empty Parse, and a goodbye if `hangs_up`.
async fn wire_after(scene: &Scene, sql: &str, hangs_up: bool) -> Box<dyn Receives> {
    let mut requests = startup_message(scene);
    frontend::password_message(scene.target.password.as_bytes(), &mut requests).expect(WORKS);
    frontend::query(sql, &mut requests).expect(WORKS);
    frontend::parse("", "", [], &mut requests).expect(WORKS);
    frontend::sync(&mut requests);
    if hangs_up {
        frontend::terminate(&mut requests);
    }
    wire_after_sending(scene, &requests).await
}

fn startup_message(scene: &Scene) -> BytesMut {
    let mut request = BytesMut::new();
    let settings = [("user", &*scene.target.user), ("database", CLEARTEXT_DATABASE)];
    frontend::startup_message(settings, &mut request).expect(WORKS);
    request
}

async fn wire_after_sending(scene: &Scene, requests: &[u8]) -> Box<dyn Receives> {
    let (driver, mut socket) = (scene.driver(), TcpStream::connect(scene.target.address).await.expect(WORKS));
    socket.write_all(requests).await.expect(WORKS);
    (driver.new_wire)(socket)
}

/// A wire whose other end is the test, which decides exactly what has arrived.
async fn wire_to_test(scene: &Scene) -> (Box<dyn Receives>, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect(WORKS);
    let socket = TcpStream::connect(listener.local_addr().expect(WORKS)).await.expect(WORKS);
    let other_end = listener.accept().await.expect(WORKS).0;
    other_end.set_nodelay(true).expect(WORKS);
    ((scene.driver().new_wire)(socket), other_end)
}

async fn expect(wire: &mut dyn Receives, tag: u8, body: &[u8], fault: &str) {
    let received = ended(wire.receive(), "receive", fault).await;
    check(received, tag, body, fault);
}

fn check(received: Result<Frame, crate::wire::Error>, tag: u8, body: &[u8], fault: &str) {
    let in_words = |tag: u8, body: &[u8]| {
        // BackendKeyData has a secret after its first four bytes.
        let start = &body[..body.len().min(if tag == b'K' { 4 } else { 16 })];
        let more = if start.len() < body.len() { "..." } else { "" };
        format!("the tag {:?}, and a body of {} bytes: {start:02x?}{more}", char::from(tag), body.len())
    };
    let found = match received {
        Ok(frame) if frame.tag == tag && frame.body == body => return,
        Ok(frame) => in_words(frame.tag, &frame.body),
        Err(error) => format!("the error \"{error}\""),
    };
    panic!("{fault}\nExpected: {}\nFound:    {found}", in_words(tag, body));
}

/// Receives up to the answer to the Sync, and compares each message with what the proxy heard.
async fn expect_all(scene: &Scene, wire: &mut dyn Receives, fault: &str) {
    let (mut place, mut answers) = (0, 0);
    while answers < 3 {
        let received = ended(wire.receive(), "receive", fault).await;
        let mut sent = scene.sent_by(Side::Server).into_iter().filter(|message| message.flow == scene.network.opened());
        let Some(Message { shape: Shape::Tagged(tag), body, .. }) = sent.nth(place) else {
            panic!("receive returned before the server had sent a whole message. {fault}");
        };
        check(received, tag, &body, fault);
        (place, answers) = (place + 1, answers + usize::from(tag == b'Z'));
    }
}

async fn a_message_is_a_tag_and_a_body(scene: Scene) {
    let mut wire = wire_after_sending(&scene, &startup_message(&scene)).await;
    let fault = "The server sent nine bytes: 52, 00 00 00 08, 00 00 00 03. That is the tag 'R', the length 8, and a \
                 body of four. The length is big-endian. It counts its own four bytes and not the tag, and the body is \
                 only what follows it.";
    expect(&mut *wire, b'R', &[0, 0, 0, 3], fault).await;
}

async fn messages_that_arrive_together_come_out_one_at_a_time(scene: Scene) {
    let (mut wire, mut server) = wire_to_test(&scene).await;
    server.write_all(&[A_MESSAGE, b"Z\0\0\0\x05I", b"1\0\0\0\x04"].concat()).await.expect(WORKS);
    let fault = "Three messages came in one read. Take out exactly the first, and keep the rest for the next call.";
    expect(&mut *wire, b'C', &A_MESSAGE[5..], fault).await;
    let fault = "This message came in the same read as the one before it. Keep what is left over in a field, and look \
                 there before you read again, since nothing more may come.";
    expect(&mut *wire, b'Z', b"I", fault).await;
    expect(&mut *wire, b'1', b"", "A message with the length 4 has an empty body, so its five bytes are all of it.")
        .await;

    let mut wire = wire_after(&scene, "select generate_series(1, 20)", false).await;
    a_moment().await;
    expect_all(&scene, &mut *wire, "The real server sent many messages at once. Return each of them, in order.").await;
}

async fn a_message_that_arrives_in_pieces_is_put_together(scene: Scene) {
    for arrived in 1..A_MESSAGE.len() {
        let fault = format!(
            "A message of {} bytes came in two reads, of which the first had {arrived}. Read until the buffer has five \
             bytes, and then until it has 1 + length. Take nothing out of it before then.",
            A_MESSAGE.len(),
        );
        let (mut wire, mut server) = wire_to_test(&scene).await;
        let send = async {
            for piece in [&A_MESSAGE[..arrived], &A_MESSAGE[arrived..]] {
                server.write_all(piece).await.expect(WORKS);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::join!(send, expect(&mut *wire, b'C', &A_MESSAGE[5..], &fault));
    }
    scene.network.trickle_replies(true);
    let mut wire = wire_after(&scene, "select 1", false).await;
    expect_all(&scene, &mut *wire, "The real server's messages came a byte at a time. One more read is not enough.")
        .await;
}

async fn a_message_may_be_far_longer_than_one_read(scene: Scene) {
    let mut wire = wire_after(&scene, "select repeat('long ', 400000)", false).await;
    let fault =
        "One of the server's messages is a row of 2 MB. Use all four bytes of the length, and let the buffer grow.";
    expect_all(&scene, &mut *wire, fault).await;
}

async fn a_receive_that_is_dropped_loses_no_bytes(scene: Scene) {
    for arrived in 1..A_MESSAGE.len() {
        let fault = format!(
            "The first {arrived} of a message's {} bytes had come when receive was dropped, and the rest came for the \
             next call. Bytes in a local variable are dropped with the future, as with read_exact or read_u8. Read \
             into a field, and take nothing out of it until the whole message is there.",
            A_MESSAGE.len(),
        );
        let (mut wire, mut server) = wire_to_test(&scene).await;
        server.write_all(&A_MESSAGE[..arrived]).await.expect(WORKS);
        suspect(&fault);
        let early = timeout(Duration::from_millis(10), wire.receive()).await;
        assert!(early.is_err(), "receive returned when only {arrived} bytes of a message had come. It should wait.");
        server.write_all(&A_MESSAGE[arrived..]).await.expect(WORKS);
        expect(&mut *wire, b'C', &A_MESSAGE[5..], &fault).await;
    }
}

async fn a_closed_socket_is_an_error(scene: Scene) {
    let expect_error = async |wire: &mut dyn Receives, fault: &str| {
        let received = ended(wire.receive(), "receive", fault).await;
        assert!(received.is_err(), "receive returned a message that the server never sent. {fault}");
    };
    let mut wire = wire_after(&scene, "select 1", true).await;
    soon(async || scene.sent_by(Side::Server).last().is_some_and(|last| last.shape == Shape::Close)).await;
    expect_all(&scene, &mut *wire, "Return the messages that came before the socket closed, and only then fail.").await;
    let fault = "The server has closed the socket. A read then gives 0 bytes, every time, so return Error::Closed.";
    expect_error(&mut *wire, fault).await;

    let (mut wire, mut server) = wire_to_test(&scene).await;
    server.write_all(&A_MESSAGE[..8]).await.expect(WORKS);
    drop(server);
    let fault = "The socket closed in the middle of a message. Any read that gives 0 bytes means Error::Closed.";
    expect_error(&mut *wire, fault).await;

    let mut wire = wire_after(&scene, "select 1", false).await;
    expect_all(&scene, &mut *wire, "Return each of the server's messages, in order.").await;
    scene.network.cut();
    expect_error(&mut *wire, "The network reset the connection, so the read fails. Pass its error on with `?`.").await;
}

async fn an_impossible_length_is_refused_at_once(scene: Scene) {
    for (bytes, what) in [
        (&b"HTTP/1.1 400 Bad Request\r\n"[..], "The other end is a web server. As a length, \"TTP/\" is 1.4 GB."),
        (b"Z\0\0\0\x03III", "A message claimed the length 3, which is less than the length's own four bytes."),
        (b"Z\0\0\0\0III", "A message claimed the length 0, which is less than the length's own four bytes."),
        (b"D\xff\xff\xff\xffIII", "A message's length was ff ff ff ff, which is -1 or 4 GiB."),
    ] {
        let (mut wire, mut server) = wire_to_test(&scene).await;
        server.write_all(bytes).await.expect(WORKS);
        let fault = format!("{what} Return Error::Protocol as soon as you see a length outside 4..=LONGEST_MESSAGE.");
        let received = ended(wire.receive(), "receive", &fault).await;
        assert!(received.is_err(), "receive returned a message. {fault}");
    }
}
