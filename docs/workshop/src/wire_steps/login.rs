//! Step 2: start-up and SCRAM.

use pgweir_rig::{Cut, Side};

use super::calls::{ended, expect_code};
use super::meddler::{Change, meddled_login};
use crate::driver::AnyConnection;
use crate::examiner::CLEARTEXT_DATABASE;
use crate::scene::{Scene, a_moment, soon};
use crate::track::tests;
use crate::traffic::Shape;
use crate::wire::{Error, Target};

tests![
    a_login_opens_a_session,
    a_refusal_is_returned_in_the_servers_own_words,
    the_login_goes_on_until_the_server_is_ready,
    the_password_is_never_sent,
    a_server_that_does_not_prove_itself_is_refused,
    a_login_that_is_cut_short_is_an_error,
];

const READY: &[u8] = b"Z\0\0\0\x05I";

async fn try_login(scene: &Scene, target: &Target, fault: &str) -> Result<AnyConnection, Error> {
    ended((scene.driver().connect)(target), "connect", fault).await
}

fn is_authentication(message: &[u8], code: u8) -> bool {
    message[0] == b'R' && message[5..9] == [0, 0, 0, code]
}

async fn a_login_opens_a_session(mut scene: Scene) {
    let fault = "Compare the messages below with the page's. If one of yours is missing, write it before you wait for \
                 the reply. If one goes twice, empty the buffer once it is written. SCRAM gets the body without the \
                 four bytes of its code.";
    let connection = try_login(&scene, &scene.target, fault).await;
    let connection = connection.unwrap_or_else(|error| panic!("connect gave the error \"{error}\". {fault}"));
    let (found, greeting) = (connection.backend_pid(), scene.sent_by(Side::Server));
    let key = greeting.iter().find(|message| message.name() == "BackendKeyData");
    assert!(
        key.is_some_and(|key| key.body.starts_with(&found.to_be_bytes())) && scene.has_backend(found).await,
        "backend_pid() gave a number that is not this session's. It is the first of the two in BackendKeyData, which \
         comes after AuthenticationOk. The second is the secret key."
    );
    let settings = scene.sent_by(Side::Client)[0].body.to_ascii_lowercase();
    assert!(
        String::from_utf8_lossy(&settings).replace('-', "").contains("client_encoding\0utf8\0"),
        "The StartupMessage does not set client_encoding to UTF8. The server would then use the database's own \
         encoding, and a Rust string is always UTF-8."
    );
}

async fn a_refusal_is_returned_in_the_servers_own_words(scene: Scene) {
    let right = || scene.target.clone();
    for (target, code, fault) in [
        (
            Target { password: "wrong".into(), ..right() },
            "28P01",
            "The password was wrong, so an ErrorResponse came where AuthenticationSASLFinal was due. Any message of \
             the login can be one. Return ServerError::parse of its body.",
        ),
        (
            Target { user: "nobody".into(), ..right() },
            "28P01",
            "The target named a user who does not exist. Send target.user in the StartupMessage.",
        ),
        (
            Target { database: "missing".into(), ..right() },
            "3D000",
            "The target named a database that does not exist. Send target.database in the StartupMessage. The \
             ErrorResponse then comes after AuthenticationOk, so look for one there too.",
        ),
    ] {
        let result = try_login(&scene, &target, fault).await;
        assert!(result.is_err(), "connect returned a connection. {fault}");
        expect_code("connect", &result.map(|_| Vec::new()), code, fault);
    }
}

async fn the_login_goes_on_until_the_server_is_ready(scene: Scene) {
    let warn = |message: Vec<u8>| match message[0] {
        b'K' => Some([&b"N\0\0\0\x24SWARNING\0C01000\0Mtake care now\0\0"[..], &message].concat()),
        _ => Some(message),
    };
    let fault = "The server sent a NoticeResponse after AuthenticationOk, as it does to warn of a bad setting. Skip \
                 every message that you have no use for.";
    let login = meddled_login(&scene, warn).await;
    if let Err(error) = ended(login, "connect", fault).await {
        panic!("connect gave the error \"{error}\". {fault}");
    }

    let login = meddled_login(&scene, |message| Some(if message == READY { Vec::new() } else { message })).await;
    let until_withheld = async {
        soon(async || scene.sent_by(Side::Server).iter().filter(|sent| sent.name() == "ReadyForQuery").count() > 1)
            .await;
        a_moment().await;
    };
    tokio::select! {
        () = until_withheld => {}
        _ = login => panic!(
            "The test held back the login's ReadyForQuery, and connect returned without it. Your first query would \
             take that message for the end of its own answer. Read on until it has come."
        ),
    }
}

async fn the_password_is_never_sent(scene: Scene) {
    let fault = "The server asked for the password in the clear, with the code 3. Anyone who poses as the server can \
                 ask that. Check each Authentication message's code, and return Error::Protocol if it is not the one \
                 that is due.";
    let target = Target { database: CLEARTEXT_DATABASE.into(), ..scene.target.clone() };
    let result = try_login(&scene, &target, fault).await;
    let has_answered = scene.sent_by(Side::Client).iter().any(|sent| sent.shape == Shape::Tagged(b'p'));
    assert!(result.is_err() && !has_answered, "{fault}");
}

async fn a_server_that_does_not_prove_itself_is_refused(scene: Scene) {
    let forge: Change = |mut message| {
        if is_authentication(&message, 12) {
            message[11] = if message[11] == b'A' { b'B' } else { b'A' };
        }
        Some(message)
    };
    let skip_proof = |message: Vec<u8>| Some(if is_authentication(&message, 12) { Vec::new() } else { message });
    let skip_to_ready = |message: Vec<u8>| {
        Some(if is_authentication(&message, 12) || is_authentication(&message, 0) { Vec::new() } else { message })
    };
    let skip_all = |_| Some([&b"R\0\0\0\x08\0\0\0\0"[..], b"K\0\0\0\x0c\0\0\0\x01\0\0\0\x02", READY].concat());
    for (change, fault) in [
        (forge, "The server's proof was wrong. Give it to scram.finish, and pass on the error that that returns."),
        (
            skip_proof,
            "The server left out AuthenticationSASLFinal, with its proof, and went straight to AuthenticationOk. \
             Insist on the codes 10, 11, 12 and 0, in that order.",
        ),
        (
            skip_to_ready,
            "The server left out its proof and AuthenticationOk, and went on to ReadyForQuery. Accept no other \
             message until the codes 10, 11, 12 and 0 have all come.",
        ),
        (
            skip_all,
            "The server began with AuthenticationOk, and so proved nothing. Insist on the codes 10, 11, 12 and 0, in \
             that order.",
        ),
    ] {
        let login = meddled_login(&scene, change).await;
        let result = ended(login, "connect", fault).await;
        assert!(result.is_err(), "connect trusted a server that has not shown that it knows the password. {fault}");
    }
}

async fn a_login_that_is_cut_short_is_an_error(scene: Scene) {
    let fault = "The network reset the connection during the login. Pass on the error of each read and write with `?`.";
    for last_words in ["user", "SCRAM-SHA-256", ",p="] {
        scene.network.cut_on(last_words, Cut::AfterServer);
        assert!(try_login(&scene, &scene.target, fault).await.is_err(), "connect returned a connection. {fault}");
    }
}
