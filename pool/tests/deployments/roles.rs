//! A role that the session starts with is every borrower's, however it was given.

use pgweir_rig::{Postgres, PostgresBuilder};

use crate::{builder, text_of};

async fn assert_every_borrower_is_the_reader(server: PostgresBuilder) -> Postgres {
    let postgres = server.start().unwrap();
    let roles =
        "create role reader; create role app login password 'open' in role reader; alter role app set role reader";
    postgres.psql(roles).unwrap();
    let ways = [
        ("a setting", builder(&postgres.url()).setting("role", "reader")),
        ("options", builder(&(postgres.url() + "?options=-c%20role%3Dreader"))),
        ("ALTER ROLE", builder(&format!("postgres://app:open@{}/postgres", postgres.address()))),
    ];
    for (way, builder) in ways {
        let pool = builder.max_size(1).build().unwrap();
        for left_behind in ["select", "set role none", "set session authorization default"] {
            pool.batch_execute(left_behind).await.unwrap();
            assert_eq!(text_of(&pool, "select current_user").await, "reader", "by {way}, after {left_behind}");
            pool.batch_execute(left_behind).await.unwrap();
            let batched = pool.batched().query_one("select current_user", &[]).await.unwrap();
            assert_eq!(batched.get::<_, &str>(0), "reader", "by {way}, in a batch after {left_behind}");
        }
    }
    postgres
}

#[tokio::test]
async fn every_borrower_has_the_role_that_the_session_started_with() {
    assert_every_borrower_is_the_reader(Postgres::builder()).await;
}

/// There, `SET SESSION AUTHORIZATION DEFAULT` clears a role that was given at start-up. Later minor releases keep it.
#[cfg(feature = "external-tools")]
#[tokio::test]
async fn every_borrower_has_that_role_on_postgresql_16_4_too() {
    let folder = std::env::var_os("PGWEIR_PG_16_4_BIN")
        .expect("set PGWEIR_PG_16_4_BIN to the folder with PostgreSQL 16.4's programs; .ci/run shows how to get them");
    let postgres = assert_every_borrower_is_the_reader(Postgres::builder().binaries(folder)).await;
    assert_eq!(postgres.version(), "16.4");
}
