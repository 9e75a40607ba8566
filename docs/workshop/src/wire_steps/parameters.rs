//! Step 4: the extended query protocol.

use std::time::Duration;

use pgweir_rig::Side;

use super::calls::Call::{Bound, Simple};
use super::calls::expect_own_answer;
use crate::scene::Scene;
use crate::track::tests;

tests![
    a_statement_gets_its_values,
    a_value_is_never_part_of_the_sql,
    a_value_may_be_null_or_empty_or_long,
    values_and_results_are_text_of_whatever_type_the_server_infers,
    a_statement_takes_one_round_trip,
    an_error_at_any_stage_is_returned_and_harms_nothing_after_it,
    a_request_that_cannot_be_encoded_leaves_nothing_behind,
];

async fn a_statement_gets_its_values(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "Send Parse, Bind, Execute and Sync. The server answers nothing until the Sync. If it complains of the \
                 message or its format, compare your Bind with the page's: its length counts itself and not the tag.";
    Bound("select $1", &[Some("hello")]).gives(connection, r#"("hello")"#, fault).await;
    let fault = "Use the unnamed statement and the unnamed portal, which each call replaces. Send the values in order.";
    Bound("select $2, $1", &[Some("one"), Some("two")]).gives(connection, r#"("two", "one")"#, fault).await;
    let fault = "A statement may have no values and many rows. In Execute, a limit of 0 rows means all of them.";
    Bound("values (1), (2), (3)", &[]).gives(connection, r#"("1") ("2") ("3")"#, fault).await;
    expect_own_answer(connection, "One request has one Sync, and so one ReadyForQuery. Read up to it.").await;
}

async fn a_value_is_never_part_of_the_sql(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "A value goes in the Bind exactly as it is, with no quotes or escapes, and never in the SQL.";
    let value = r"it's $2'; select 1 / 0; -- \";
    Bound("select $1", &[Some(value)]).gives(connection, &format!("({value:?})"), fault).await;
    assert!(scene.count_sent("Bind") == 1 && scene.count_sent("Query") == 0, "{fault}");
    let fault = "Send Parse, Bind, Execute and Sync even when there are no values. The server then refuses a second \
                 statement, such as one that was injected, where a Query would run it.";
    Bound("select 1; select 2", &[]).fails_with(connection, "42601", fault).await;
}

async fn a_value_may_be_null_or_empty_or_long(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "None is NULL, which goes as the length -1 with no bytes. It still counts as a value. An empty string \
                 has the length 0.";
    let values = [None, Some(""), Some("after")];
    Bound("select $1, $2, $3", &values).gives(connection, r#"(NULL, "", "after")"#, fault).await;
    let fault = "A value's length is in bytes and not in characters, and takes four bytes.";
    Bound("select $1, $2", &[Some("naïve €"), Some("x")]).gives(connection, r#"("naïve €", "x")"#, fault).await;
    Bound("select length($1)", &[Some(&"x".repeat(70_000))]).gives(connection, r#"("70000")"#, fault).await;
}

async fn values_and_results_are_text_of_whatever_type_the_server_infers(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "Give Parse no types, so that the server infers them. Give Bind no formats, for the values or for the \
                 results, so that both are text.";
    Bound("select 1 + $1, not $2", &[Some("41"), Some("true")]).gives(connection, r#"("42", "f")"#, fault).await;
}

async fn a_statement_takes_one_round_trip(scene: Scene) {
    let connection = &mut scene.connect().await;
    // Whatever is written without a wait in between then reaches the proxy before any of it is answered.
    scene.network.set_latency(Duration::from_millis(300));
    let before = scene.network.round_trips();
    Bound("select $1", &[Some("far")]).works(connection).await;
    let (round_trips, syncs) = (scene.network.round_trips() - before, scene.count_sent("Sync"));
    assert!(
        round_trips == 1 && syncs == 1,
        "One statement took {round_trips} round trips and {syncs} Sync messages. Send Parse, Bind, Execute and one \
         Sync together, and only then read."
    );
}

async fn an_error_at_any_stage_is_returned_and_harms_nothing_after_it(scene: Scene) {
    let connection = &mut scene.connect().await;
    Simple("create temp table seats (number int unique deferrable initially deferred)").works(connection).await;
    let skipped = "The server then skips to the Sync, so do not wait for ParseComplete or BindComplete. Read to \
                   ReadyForQuery as simple_query does.";
    let late = "The statement ran and sent CommandComplete, and then its commit failed at the Sync. Nothing has \
                succeeded until ReadyForQuery has come with no error before it.";
    for (call, code, fault) in [
        (Bound("selekt $1", &[Some("1")]), "42601", format!("The Parse failed. {skipped}")),
        (Bound("select 1 + $1", &[Some("one")]), "22P02", format!("The Bind failed. {skipped}")),
        (Bound("select 1 / ($1 * random())", &[Some("0")]), "22012", format!("The Execute failed. {skipped}")),
        (Bound("insert into seats values ($1), ($1) returning number", &[Some("7")]), "23505", late.to_owned()),
    ] {
        call.fails_with(connection, code, &fault).await;
        expect_own_answer(connection, "The call before this one failed. Read to its ReadyForQuery all the same.").await;
    }
    Bound("begin", &[]).works(connection).await;
    assert!(connection.in_transaction(), "query ran `begin`, and in_transaction() is false. Note every ReadyForQuery.");
}

async fn a_request_that_cannot_be_encoded_leaves_nothing_behind(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "Bind counts its values in two bytes, so 65,536 are too many. `as u16` would make that 0. Use \
                 u16::try_from, and return Error::TooLarge before anything is sent.";
    let sent_before = scene.sent_by(Side::Client).len();
    Bound("select $1", &vec![Some("x"); 65_536]).fails(connection, fault).await;
    assert!(scene.sent_by(Side::Client).len() == sent_before, "{fault}");
    Bound("select $1\0", &[Some("x")]).fails(connection, "SQL cannot hold a zero byte. Pass on the error.").await;
    let fault = "The calls before this one could not be encoded, and a part of them was sent with this one. Encode all \
                 four messages in a new buffer, and send that only if all went well.";
    expect_own_answer(connection, fault).await;
    assert!(scene.count_sent("Parse") == 0, "{fault}");

    let sql = format!("select cardinality(array[{}])", Vec::from_iter((1..=40_000).map(|n| format!("${n}"))).join(","));
    let fault = "The count of values is unsigned, so up to 65,535 are allowed.";
    Bound(&sql, &vec![Some("x"); 40_000]).gives(connection, r#"("40000")"#, fault).await;
}
