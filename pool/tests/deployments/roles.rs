//! A role that the session starts with is every borrower's, however it was given. Advice knows the role's limits.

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
            pool.acquire().await.unwrap().batch_execute(left_behind).await.unwrap();
            assert_eq!(text_of(&pool, "select current_user").await, "reader", "by {way}, after {left_behind}");
            pool.acquire().await.unwrap().batch_execute(left_behind).await.unwrap();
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
    let postgres = assert_every_borrower_is_the_reader(version_16_4()).await;
    assert_eq!(postgres.version(), "16.4");
}

#[cfg(feature = "external-tools")]
#[tokio::test]
async fn advice_leaves_out_the_reserved_connections_that_the_role_cannot_use() {
    let server = version_16_4().setting("max_connections", 30).setting("superuser_reserved_connections", 3);
    let postgres = server.setting("reserved_connections", 7).start().unwrap();
    let roles = [("plain", "", 20), ("member", "in role pg_use_reserved_connections", 27), ("boss", "superuser", 30)];
    for (role, rights, connection_limit) in roles {
        postgres.psql(&format!("create role {role} login password 'open' {rights}")).unwrap();
        let pool = builder(&postgres.url()).dbname("postgres").user(role).static_password("open");
        let pool = pool.max_size(25).build().unwrap();
        pool.ready().await.unwrap();
        assert_eq!(pool.advice(), [pgweir::Advice::PoolIsLarge { max_size: 25, connection_limit }], "{role}");
    }
}

#[cfg(feature = "external-tools")]
fn version_16_4() -> PostgresBuilder {
    let folder = std::env::var_os("PGWEIR_PG_16_4_BIN")
        .expect("set PGWEIR_PG_16_4_BIN to the folder with PostgreSQL 16.4's programs; .ci/run shows how to get them");
    Postgres::builder().binaries(folder)
}
