//! Servers that are not PostgreSQL, or are broken. Each gets a clear error and no panic.

use pgweir::{Builder, Connection, Error, ErrorKind, Pool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::support::PATIENCE;

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

fn authentication(code: u32, data: &[u8]) -> Vec<u8> {
    message(b'R', &[&code.to_be_bytes(), data].concat())
}

/// Sends the next answer for each write of the client's, and then hangs up.
async fn server(answers: Vec<Vec<u8>>, ssl_mode: &str) -> Builder {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://app:pw@{}?sslmode={ssl_mode}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        for answer in answers {
            assert!(socket.read(&mut [0; 8192]).await.unwrap() > 0);
            socket.write_all(&answer).await.unwrap();
        }
        socket.shutdown().await.ok();
        socket.read_to_end(&mut Vec::new()).await.ok();
    });
    Pool::builder(url).ignore_environment().reset_session(false)
}

async fn login_error(answers: Vec<Vec<u8>>, ssl_mode: &str) -> String {
    let error = timeout(PATIENCE, server(answers, ssl_mode).await.connect()).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connect);
    error.to_string()
}

/// Logs in, turns down the two questions that a new connection asks, and then gives these answers.
async fn connect(answers: &[Vec<u8>]) -> Connection {
    let ready = message(b'Z', b"I");
    let refusal = [message(b'E', b"VERROR\0C42883\0Mno\0\0"), ready.clone()].concat();
    let opening = [[authentication(0, b""), ready].concat(), refusal.clone(), refusal];
    server([&opening, answers].concat(), "disable").await.connect().await.unwrap()
}

async fn query_error(answer: Vec<u8>) -> Error {
    let mut connection = connect(&[answer]).await;
    let error = timeout(PATIENCE, connection.simple_query("select 1")).await.unwrap().unwrap_err();
    assert!(connection.is_closed());
    error
}

#[tokio::test]
async fn a_login_that_goes_wrong_says_how() {
    let http = b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec();
    let scram = authentication(10, b"SCRAM-SHA-256\0\0");
    for (answers, words) in [
        (vec![http.clone()], "does not look like a PostgreSQL server"),
        (vec![b"R\x7f\xff\xff\xff".to_vec()], "2147483647 bytes"),
        (vec![b"R\xff\xff\xff\xff".to_vec()], "does not look like a PostgreSQL server"),
        (vec![b"E\x10\0\0\0".to_vec()], "268435456 bytes"),
        (vec![b"R\0\0\0\x08\0".to_vec()], "closed the connection"),
        (vec![message(b'Z', b"I")], "unexpected message of type 'Z'"),
        (vec![message(b'E', b"SFATAL\0C28000\0Macc\xe8s refus\xe9\0\0")], "acc\u{fffd}s refus\u{fffd}"),
        (vec![authentication(7, b"")], "GSSAPI"),
        (vec![scram.clone(), authentication(0, b"")], "proves that it knows the password"),
        (vec![scram, authentication(11, b"r=stolen,s=c2FsdA==,i=1")], "failed SCRAM"),
    ] {
        let error = login_error(answers, "disable").await;
        assert!(error.contains(words), "{words}: {error}");
    }
    assert!(login_error(vec![http], "prefer").await.contains("does not look like a PostgreSQL server"));
}

#[tokio::test]
async fn a_server_that_skips_the_last_step_of_scram_is_not_trusted() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://app:pw@{}?sslmode=disable", listener.local_addr().unwrap());
    let (outcome, _socket) = tokio::join!(Pool::builder(url).ignore_environment().connect(), async {
        let (mut socket, mut heard) = (listener.accept().await.unwrap().0, [0; 1024]);
        assert!(socket.read(&mut heard).await.unwrap() > 0);
        socket.write_all(&authentication(10, b"SCRAM-SHA-256\0\0")).await.unwrap();
        let length = socket.read(&mut heard).await.unwrap();
        let nonce = String::from_utf8_lossy(&heard[..length]).split_once(",r=").unwrap().1.to_owned();
        socket.write_all(&authentication(11, format!("r={nonce}x,s=c2FsdA==,i=1").as_bytes())).await.unwrap();
        assert!(socket.read(&mut heard).await.unwrap() > 0);
        socket.write_all(&[authentication(0, b""), message(b'Z', b"I")].concat()).await.unwrap();
        socket
    });
    assert!(outcome.unwrap_err().to_string().contains("proves that it knows the password"));
}

#[tokio::test]
async fn a_reply_that_does_not_fit_ends_the_connection() {
    let one_column = message(b'T', b"\0\x01a\0\0\0\0\0\0\0\0\0\0\x19\xff\xff\xff\xff\xff\xff\0\0");
    for (answer, words) in [
        (message(b'3', b""), "unexpected message of type '3'"),
        ([message(b'2', b"")].concat(), "unexpected message of type '2'"),
        ([message(b'Z', b"?")].concat(), "malformed"),
        ([message(b'T', b"\0\x05")].concat(), "malformed"),
        ([one_column.clone(), message(b'D', b"\0\x02\xff\xff\xff\xff\xff\xff\xff\xff")].concat(), "malformed"),
        ([one_column.clone(), message(b'D', b"\0\x01\x7f\xff\xff\xff")].concat(), "malformed"),
        ([one_column, message(b'D', b"")].concat(), "malformed"),
        ([b"C\x10\0\0\0".to_vec()].concat(), "268435456 bytes"),
        ([b"D\x3f\0\0\0 only a few bytes of a gigabyte".to_vec()].concat(), "closed the connection"),
        ([message(b'E', b"VFATAL\0CXX000\0Mlast words\0\0")].concat(), "last words"),
    ] {
        let error = query_error(answer).await;
        assert!(error.kind() == ErrorKind::OutcomeUnknown && error.to_string().contains(words), "{words}: {error:?}");
    }
}

/// A pooler that loses its backend can say so with an ordinary error, and keep its client.
#[tokio::test]
async fn a_write_is_neither_sent_again_nor_called_failed_after_a_poolers_own_error() {
    let [parsed, bound, no_rows] = [b'1', b'2', b'n'].map(|tag| message(tag, b""));
    let ready = message(b'Z', b"I");
    let described = [&parsed[..], &message(b't', b"\0\x01\0\0\0\x17"), &no_rows, &ready].concat();
    let inserted = [&parsed[..], &bound, &no_rows, &message(b'C', b"INSERT 0 1\0"), &ready].concat();
    for code in ["XX000", "08P01", "08006", "57P01", "58000"] {
        let lost = [&message(b'E', format!("VERROR\0C{code}\0Mbackend lost\0\0").as_bytes())[..], &ready].concat();
        let answers = [&described, &inserted, &described, &lost, &described, &inserted].map(Vec::clone);
        let mut connection = connect(&answers).await;
        assert_eq!(connection.execute("insert", &[&1]).await.unwrap(), 1);
        let error = connection.execute("insert", &[&1]).await.expect_err("it was sent again");
        assert_eq!((error.kind(), error.code()), (ErrorKind::OutcomeUnknown, Some(code)));
    }
}
