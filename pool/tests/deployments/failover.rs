//! Several hosts: choosing among them, and following the one that takes writes.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pgweir::{Pool, RetireReason};
use pgweir_rig::Postgres;
use tokio::task::{JoinSet, block_in_place};

use crate::oracle::{Oracle, connects, refused};
use crate::{builder, eventually, port_of};

/// A primary with an empty table `written`, and its standby.
pub fn pair() -> (Postgres, Postgres) {
    let primary = Postgres::start().unwrap();
    primary.psql("create table written (n int8)").unwrap();
    let standby = primary.standby().unwrap();
    (primary, standby)
}

pub async fn turn_read_only(server: &Postgres) {
    server.psql("alter system set default_transaction_read_only = on").unwrap();
    server.psql("select pg_reload_conf()").unwrap();
    eventually("the reload is done", async || server.psql("show transaction_read_only").unwrap() == "on").await;
}

fn both(first: &Postgres, second: &Postgres, query: &str) -> String {
    format!("postgres://postgres:{}@{},{}?{query}", first.password(), first.address(), second.address())
}

pub async fn write(pool: &Pool) -> Result<i32, pgweir::Error> {
    Ok(pool.query_one("insert into written values (1) returning inet_server_port()", &[]).await?.get(0))
}

#[tokio::test]
async fn target_session_attrs_picks_the_host_that_psql_picks() {
    let (primary, standby) = pair();
    let mut oracle = Oracle::new(&primary);
    oracle.define("primary_first", both(&primary, &standby, "target_session_attrs"));
    oracle.define("standby_first", both(&standby, &primary, "target_session_attrs"));
    oracle.define("standby", standby.address().port());
    let cases = [
        connects("{standby_first}=any", "port={standby}"),
        connects("{standby_first}=read-write", "port={port}"),
        connects("{standby_first}=primary", "port={port}").since(14),
        connects("{primary_first}=read-only", "port={standby}").since(14),
        connects("{primary_first}=standby", "port={standby}").since(14),
        connects("{primary_first}=prefer-standby", "port={standby}").since(14),
        connects("{primary_first}=read-only&options=--default_transaction_read_only%3Don", "port={port}").since(14),
        connects("{tcp} target_session_attrs=prefer-standby", "port={port}").since(14),
        refused("{tcp} target_session_attrs=read-only", "read-only").since(14),
        refused("{tcp} port={standby} target_session_attrs=read-write", "read-write"),
    ];
    oracle.check(cases).await;

    // A refused login is final, as the second host's success would hide it. A host that is down is passed over.
    standby.promote().unwrap();
    standby.psql("alter user postgres password 'changed'").unwrap();
    oracle.check([refused("{standby_first}=any", "password authentication failed")]).await;
    standby.stop().unwrap();
    oracle.check([connects("{standby_first}=any", "port={port}")]).await;
}

#[tokio::test]
async fn random_load_balancing_reaches_every_host() {
    let (primary, standby) = pair();
    let pool = builder(&both(&primary, &standby, "load_balance_hosts=random")).build().unwrap();
    let mut ports = HashSet::new();
    eventually("both hosts are used", async || {
        ports.insert(port_of(&pool).await);
        drop(pool.acquire().await.unwrap().detach());
        ports.len() == 2
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_resume_within_a_second_of_a_promotion() {
    let (primary, standby) = pair();
    let pool = builder(&both(&primary, &standby, "target_session_attrs=read-write")).max_size(4).build().unwrap();
    // When each write began and ended, and the port that took it.
    let writes = Arc::new(Mutex::new(Vec::new()));
    let mut writers = JoinSet::new();
    for _ in 0..8 {
        let (pool, writes) = (pool.clone(), writes.clone());
        writers.spawn(async move {
            loop {
                let began = Instant::now();
                let port = write(&pool).await;
                writes.lock().unwrap().push((began, Instant::now(), port));
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        });
    }
    let taken_by = |server: &Postgres| -> Vec<Instant> {
        let (writes, wanted) = (writes.lock().unwrap(), i32::from(server.address().port()));
        writes.iter().filter(|(.., port)| port.as_ref().ok() == Some(&wanted)).map(|&(_, ended, _)| ended).collect()
    };
    eventually("the primary takes writes", async || taken_by(&primary).len() > 200).await;

    block_in_place(|| primary.crash().and_then(|()| standby.promote())).unwrap();
    let promoted = Instant::now();
    eventually("the standby takes writes", async || taken_by(&standby).len() > 200).await;
    writers.shutdown().await;

    let gap = taken_by(&standby)[0].saturating_duration_since(promoted);
    println!("the first write ended {gap:?} after the promotion returned");
    assert!(gap < Duration::from_secs(1), "{gap:?}");
    let writes = writes.lock().unwrap();
    let late_errors: Vec<_> = writes.iter().filter(|(began, _, port)| *began > promoted && port.is_err()).collect();
    assert!(late_errors.is_empty(), "{late_errors:?}");
}

#[tokio::test]
async fn the_pool_leaves_a_primary_that_turns_read_only_with_its_sessions_alive() {
    let (first, second) = pair();
    second.promote().unwrap();
    let pool = builder(&both(&first, &second, "target_session_attrs=read-write")).max_size(4).build().unwrap();
    drop(futures_util::future::try_join_all((0..4).map(|_| pool.acquire())).await.unwrap());
    assert_eq!(write(&pool).await.unwrap(), i32::from(first.address().port()));

    turn_read_only(&first).await;

    if let Err(error) = write(&pool).await {
        assert_eq!(error.code(), Some("25006"), "{error}");
    }
    let mut leases = futures_util::future::try_join_all((0..4).map(|_| pool.acquire())).await.unwrap();
    for lease in &mut leases {
        lease.execute("insert into written values (2)", &[]).await.unwrap();
    }
    assert_eq!(second.psql("select count(*) from written where n = 2").unwrap(), "4");
    assert_eq!(pool.metrics().retired(RetireReason::Failover), 4);
}

#[tokio::test]
async fn a_borrower_who_chooses_to_be_read_only_flushes_nothing() {
    let (primary, standby) = pair();
    let pool = builder(&both(&primary, &standby, "target_session_attrs=read-write")).max_size(4).build().unwrap();
    drop(futures_util::future::try_join_all((0..4).map(|_| pool.acquire())).await.unwrap());

    for choice in ["begin read only", "set default_transaction_read_only = on"] {
        let mut lease = pool.acquire().await.unwrap();
        lease.batch_execute(choice).await.unwrap();
        let error = lease.execute("insert into written values (1)", &[]).await.unwrap_err();
        assert_eq!(error.code(), Some("25006"));
        drop(lease);
        let mut leases = futures_util::future::try_join_all((0..4).map(|_| pool.acquire())).await.unwrap();
        for lease in &mut leases {
            lease.execute("insert into written values (1)", &[]).await.unwrap();
        }
        assert_eq!(pool.metrics().opened, 4, "after {choice}");
    }
}
