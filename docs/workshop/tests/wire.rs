//! `make wire`, as its user sees it. How pgweir spells its reset and its statements is not this test's concern.

use std::process::Command;

fn wire(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_wire")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in:\n{text}")).1);
}

#[test]
fn the_tour_shows_a_login_a_query_the_reset_in_one_write_and_a_cancel_and_understands_every_byte() {
    let text = wire(&[]);
    let [_, login, query, _, reset, cancel] = Vec::from_iter(text.split("\n====")).try_into().unwrap();
    let proof = "the proof (not shown)";
    assert_in_order(login, &["StartupMessage", "SASLResponse", proof, "SASLFinal", proof, "secret key (not shown)"]);
    assert_in_order(query, &["  Query", "DataRow", "68 69", "\"hi\"", "ff ff ff ff", "NULL", "5a 00 00 00 05"]);
    assert_in_order(cancel, &["pg_sleep(60)", "socket 2", "CancelRequest", "** ** ** **", "socket 1", "\"57014\""]);

    let first_write = reset.split("server -> client").next().unwrap();
    assert_in_order(first_write, &["in one write", "  Execute", "select $1::int4 + 1", "  Execute", "  Sync"]);
    assert_eq!(first_write.matches("  Sync").count(), 1, "{first_write}");
    for sign in ["not understood", "too early", "(unknown", "(not a message", "may be a password"] {
        assert!(!text.contains(sign), "{text}");
    }
}

#[test]
fn your_own_sql_is_shown_with_its_error_however_it_is_quoted() {
    let text = wire(&["\"-- a remark\nbegin; select generate_series(1, 1000); select 1 / 0\""]);
    let parts =
        ["SQL \"-- a remark", "\"BEGIN\"", "and 997 more of DataRow", "\"22012\"", "a transaction that has failed"];
    assert_in_order(&text, &parts);
    assert!(!text.contains("StartupMessage"), "{text}");
}

#[test]
fn sql_that_ends_the_session_or_asks_for_data_is_shown_too() {
    assert_in_order(&wire(&["select", "pg_terminate_backend(pg_backend_pid())"]), &["The session is over", "57P01"]);
    assert_in_order(&wire(&["create table notes (); copy notes from stdin"]), &["CopyInResponse"]);
}
