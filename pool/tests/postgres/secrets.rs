//! A literal in SQL may be a secret, so none reaches a holder, a leak report or the error of a caller kept waiting.

use crate::support::{Database, Log, eventually, millis};

#[tokio::test]
async fn a_leak_report_shows_the_last_statement_with_its_literals_masked() {
    let database = Database::new().await;
    let statements = [
        "SET LOCAL app.key = 'hunter2'",
        "set local app.key = 'it''s hunter2'",
        r"set local app.key = E'it\'s hunter2'",
        "set local app.key = $$hunter2$$",
        "set local app.key = $tag$ $$ hunter2 $tag$",
        "set local app.key /* it's */ = 'hunter2'",
        "set local app.key -- it's\n = 'hunter2'",
        &format!("set local app.key = '{}'", "hunter2".repeat(1_000)),
    ];
    for sql in statements {
        let log = Log::capture();
        let builder = database.builder().max_size(1).leak_threshold(millis(200)).max_waiters(0);
        let pool = builder.build().unwrap();
        let mut leaked = pool.acquire().await.unwrap();
        leaked.batch_execute("begin").await.unwrap();
        leaked.batch_execute(sql).await.unwrap();
        eventually("the leak to be reported", async || log.text().contains("possible leak")).await;

        let (holders, error) = (pool.holders(), pool.ready().await.unwrap_err());
        assert!(holders[0].last_statement.as_ref().unwrap().contains("app.key"), "{holders:?}");
        let shown = format!("{}\n{holders:?}\n{error}\n{error:?}\n{}", log.text(), pool.diagnose());
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
