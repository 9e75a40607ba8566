//! Each way of logging in, and passwords that change while the pool runs.

use std::sync::{Arc, Mutex};

use pgweir::{ErrorKind, Pool};
use pgweir_rig::Postgres;

use crate::oracle::{Oracle, connects, refused};
use crate::{builder, eventually};

#[tokio::test]
async fn trust_password_md5_and_scram_work_and_require_auth_limits_them() {
    let methods = ["trust", "password", "md5"].map(|method| format!("host all by_{method} all {method}"));
    let postgres = methods.iter().fold(Postgres::builder(), |postgres, line| postgres.hba(line)).start().unwrap();
    // The ligature is the letters f and i once SCRAM has normalised it.
    let users = "create user by_trust; create user by_password password 'sésame'; create user by_scram password 'ﬁsh';
                 set password_encryption = md5; create user by_md5 password 'sésame'";
    postgres.psql(users).unwrap();
    let mut oracle = Oracle::new(&postgres);
    oracle.define("as", oracle.expand("host=127.0.0.1 port={port} dbname=postgres user"));
    let cases = [
        connects("{as}=by_trust", "user=by_trust"),
        connects("{as}=by_password password=sésame", "user=by_password"),
        connects("{as}=by_md5 password=sésame", "user=by_md5"),
        connects("{as}=by_scram password=ﬁsh", "user=by_scram"),
        connects("{as}=by_scram password=fish", "user=by_scram"),
        refused("{as}=by_password password=wrong", "password authentication failed"),
        refused("{as}=by_md5 password=wrong", "password authentication failed"),
        refused("{as}=by_md5", "password"),
        refused("{as}=by_trust channel_binding=require", "channel"),
        refused("{as}=by_password password=sésame channel_binding=require", "channel"),
        connects("{as}=by_scram password=fish require_auth=scram-sha-256", "user=by_scram").since(16),
        connects("{as}=by_trust require_auth=!password", "user=by_trust").since(16),
        refused("{as}=by_trust require_auth=scram-sha-256", "require_auth").since(16),
        refused("{as}=by_md5 password=sésame require_auth=none,scram-sha-256", "require_auth").since(16),
        refused("{as}=by_password password=sésame require_auth=!password", "require_auth").since(16),
    ];
    oracle.check(cases).await;
}

#[tokio::test]
async fn scram_works_up_to_its_limit_of_iterations_and_then_says_what_to_do() {
    let postgres = Postgres::start().unwrap();
    // The password "slow", as a server with each `scram_iterations` would store it.
    let users = "
        create user at_limit password
        'SCRAM-SHA-256$100000:c2FsdA==$uSVajAhf66uNjtLoGlU+x/Le2ImeOHo5A7rpJGcZHeA=:5BGmGhyQ95LFafrbuvmIZ2C+oVxm7SkvvkhhIEhZ6QU=';
        create user over_limit password
        'SCRAM-SHA-256$100001:c2FsdA==$yoXeOejgInef30d38hreUj/RFJFTq+A8uXlyT8HJzbc=:4APSJibBCVWUd0lCWow3gwlGY8hVIFJSLPA4tUyz7Kg='";
    postgres.psql(users).unwrap();
    let cases = [
        connects("{tcp} dbname=postgres password=slow user=at_limit", "user=at_limit"),
        refused("{tcp} dbname=postgres password=slow user=over_limit", "limit is 100000: lower scram_iterations")
            .but_psql_connects("user=over_limit"),
    ];
    Oracle::new(&postgres).check(cases).await;
}

/// Changes the password and ends the sessions that were opened with the old one.
async fn rotate(postgres: &Postgres, pool: &Pool, password: &str) {
    postgres.psql(&format!("alter user postgres password '{password}'")).unwrap();
    while pool.status().total > 0 {
        drop(pool.acquire().await.unwrap().detach());
    }
}

#[tokio::test]
async fn the_password_callback_is_asked_at_each_connect_and_beats_the_string() {
    let postgres = Postgres::start().unwrap();
    let vault = Arc::new(Mutex::new(Err("the vault is sealed")));
    let fetch = {
        let vault = vault.clone();
        move || std::future::ready(vault.lock().unwrap().map(str::to_owned).map_err(pgweir::BoxError::from))
    };
    let url = postgres.url();
    let error = builder(&url).password(fetch.clone()).connect().await.map(drop).unwrap_err();
    assert!(error.to_string().contains("the vault is sealed"), "{error}");

    let pool = builder(&url).password(fetch).build().unwrap();
    for password in ["first", "second"] {
        rotate(&postgres, &pool, password).await;
        *vault.lock().unwrap() = Ok(password);
        pool.execute("select 1", &[]).await.unwrap();
    }
    assert_eq!(pool.metrics().connect_failures, 0);
}

#[tokio::test]
async fn a_pool_recovers_once_the_password_file_catches_up_with_the_server() {
    let postgres = Postgres::start().unwrap();
    let oracle = Oracle::new(&postgres);
    oracle.file("passwords", "*:*:*:*:{password}");
    let pool = builder(&oracle.expand("{tcp} password='' passfile={dir}/passwords")).build().unwrap();
    pool.ready().await.unwrap();

    rotate(&postgres, &pool, "next").await;
    let error = pool.execute("select 1", &[]).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Connect, Some("28P01")));

    oracle.file("passwords", "*:*:*:*:next");
    eventually("the new password is used", async || pool.execute("select 1", &[]).await.is_ok()).await;
}
