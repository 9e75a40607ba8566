//! Step 3: the simple query protocol, its errors, and the transaction's status.

use super::calls::Call::Simple;
use super::calls::{TOO_BIG_TO_BUFFER, expect_own_answer};
use crate::scene::Scene;
use crate::track::tests;

tests![
    a_query_returns_its_rows,
    null_is_not_the_empty_string,
    only_ready_for_query_ends_an_answer,
    an_error_is_returned_and_the_next_query_gets_its_own_answer,
    messages_that_nobody_asked_for_are_skipped,
    the_server_says_whether_a_transaction_is_open,
    sql_that_cannot_be_encoded_leaves_nothing_behind,
    a_long_query_is_sent_whole,
];

async fn a_query_returns_its_rows(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "Send a Query, and make a row of each DataRow. Its body is a count of two bytes, and then for each \
                 value a length of four bytes and the text. That length does not count itself.";
    Simple("select 'hello'").gives(connection, r#"("hello")"#, fault).await;
    let fault = "Return each DataRow of this query as a row of its own, in order, with all its values and no others.";
    let sql = "values (1, 'one'), (22, 'two'), (333, 'three')";
    Simple(sql).gives(connection, r#"("1", "one") ("22", "two") ("333", "three")"#, fault).await;
    let fault =
        "A value is UTF-8, in which a character may take several bytes. Decode it whole, with String::from_utf8.";
    Simple("select 'naïve €', 'x'").gives(connection, r#"("naïve €", "x")"#, fault).await;
    Simple("select").gives(connection, "()", "A DataRow with no values is still a row.").await;
}

async fn null_is_not_the_empty_string(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "A value's length is signed. The length -1 means NULL, which is None, and no bytes follow it. The \
                 length 0 is an empty string.";
    Simple("select null, '', 'after'").gives(connection, r#"(NULL, "", "after")"#, fault).await;
}

async fn only_ready_for_query_ends_an_answer(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "Each statement ends with a CommandComplete, and one Query may hold several. Keep the rows of them \
                 all, and read on until ReadyForQuery.";
    Simple("select 1; select 2").gives(connection, r#"("1") ("2")"#, fault).await;
    expect_own_answer(connection, fault).await;
    let fault = "A query may have no rows, no RowDescription, or no statement at all. ReadyForQuery still ends it.";
    for sql in ["select 1 where false", "set work_mem = '8MB'", ""] {
        Simple(sql).gives(connection, "no rows", fault).await;
        expect_own_answer(connection, fault).await;
    }
}

async fn an_error_is_returned_and_the_next_query_gets_its_own_answer(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "The server sent an ErrorResponse. Keep it, and return it when ReadyForQuery comes.";
    Simple("select 1 / 0").fails_with(connection, "22012", fault).await;
    let fault = "The query before this one failed. ReadyForQuery follows an ErrorResponse too, and if you return \
                 before it, the next query takes it for its own. Keep the error in a local variable, and read on.";
    expect_own_answer(connection, fault).await;
    let fault = "The statement failed after two of its rows had been sent. Those are not its result. Return the error.";
    Simple("select 6 / (3 - n) from generate_series(1, 5) as n").fails_with(connection, "22012", fault).await;
    expect_own_answer(connection, "The query before this one had rows and then an error. Forget both.").await;
}

async fn messages_that_nobody_asked_for_are_skipped(scene: Scene) {
    let connection = &mut scene.connect().await;
    for (sql, message) in [
        ("do $$ begin raise warning 'take care'; end $$", "NoticeResponse, which looks like an error and is none"),
        ("set application_name = 'workshop'", "ParameterStatus"),
        ("listen news; notify news", "NotificationResponse"),
    ] {
        let fault = format!("The answer had a {message}. Skip every message that you have no use for.");
        Simple(&format!("{sql}; select 1")).gives(connection, r#"("1")"#, &fault).await;
        expect_own_answer(connection, &fault).await;
    }
}

async fn the_server_says_whether_a_transaction_is_open(scene: Scene) {
    let connection = &mut scene.connect().await;
    assert!(!connection.in_transaction(), "in_transaction() is true on a new connection.");
    let from_the_server = "Take it from the byte in each ReadyForQuery, and not from the SQL or from CommandComplete.";
    let also_on_error = "A transaction that has failed stays open until its rollback. Store the status before you \
                         return an error, too, and count both 'T' and 'E' as open.";
    for (sql, status, fault) in [
        ("begin", 'T', from_the_server),
        ("savepoint here; rollback to here", 'T', from_the_server),
        ("select 1 / 0", 'E', also_on_error),
        ("rollback", 'I', from_the_server),
        ("select 1 / 0", 'I', "An error outside a transaction leaves none open. Go by the byte in ReadyForQuery."),
        ("select 1; start transaction; select 1 / 0", 'E', also_on_error),
        ("end", 'I', from_the_server),
    ] {
        drop(Simple(sql).result(connection, fault).await);
        let found = connection.in_transaction();
        assert!(
            found == (status != 'I'),
            "After `{sql}` the status was {status:?}, and in_transaction() was {found}. {fault}"
        );
    }
}

async fn sql_that_cannot_be_encoded_leaves_nothing_behind(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault =
        "A zero byte ends a string on the wire, so SQL cannot hold one. frontend::query returns an error for it.";
    Simple("select 1\0 + 1").fails(connection, fault).await;
    let fault = "The call before this one could not be encoded, and frontend::query had already written the start of a \
                 message when it failed. Encode each request in a new buffer, and send that only if all went well.";
    expect_own_answer(connection, fault).await;
}

async fn a_long_query_is_sent_whole(scene: Scene) {
    let connection = &mut scene.connect().await;
    let sql = format!("select 1 -- {}", "x".repeat(TOO_BIG_TO_BUFFER));
    let fault = "The SQL was longer than the socket takes at once. One write or write_buf may send only a part, so use \
                 write_all_buf.";
    Simple(&sql).gives(connection, r#"("1")"#, fault).await;
    let fault = "The value was longer than 65,535 bytes. Use all four bytes of its length.";
    let rows = Simple("select repeat('x', 70000), 'after'").result(connection, fault).await;
    assert!(rows.is_ok_and(|rows| rows == [[Some("x".repeat(70_000)), Some("after".into())]]), "{fault}");
}
