//! A connect that hangs, at whatever stage, costs the pool neither its slot nor its other hosts.

use std::time::Duration;

use pgweir_rig::{Postgres, Proxy, Stall};

use crate::{builder, eventually, port_of};

const STAGES: &[Stall] = &[
    Stall::AfterAccept,
    #[cfg(feature = "tls")]
    Stall::InTls,
    Stall::InAuthentication,
];
const PATIENT: Duration = Duration::from_secs(30);

#[tokio::test]
async fn a_pool_of_one_refills_after_its_connect_stalls() {
    let postgres = Postgres::start().unwrap();
    for &stage in STAGES {
        let proxy = Proxy::start(postgres.address()).await.unwrap();
        proxy.stall_next(stage);
        let pool = builder(&postgres.url_via(proxy.address())).max_size(1).acquire_timeout(PATIENT);
        let pool = pool.connect_timeout(Duration::from_secs(1)).build().unwrap();

        pool.execute("select 1", &[]).await.unwrap();
        assert_eq!(proxy.frozen(), 1, "{stage:?}");
        eventually("the stalled socket is closed", async || proxy.open() == 1).await;
        assert_eq!((pool.status().total, pool.status().connecting), (1, 0), "{stage:?}");
    }
}

#[tokio::test]
async fn a_caller_does_not_wait_out_a_stalled_connect_while_the_pool_has_room() {
    let postgres = Postgres::start().unwrap();
    for &stage in STAGES {
        let proxy = Proxy::start(postgres.address()).await.unwrap();
        proxy.stall_next(stage);
        let pool = builder(&postgres.url_via(proxy.address())).acquire_timeout(PATIENT);
        let pool = pool.connect_timeout(2 * PATIENT).build().unwrap();

        pool.execute("select 1", &[]).await.unwrap();
        assert_eq!((proxy.frozen(), pool.status().connecting), (1, 1), "{stage:?}");
    }
}

#[tokio::test]
async fn a_first_host_that_stalls_leaves_time_for_the_second() {
    let postgres = Postgres::start().unwrap();
    for &stage in STAGES {
        let proxy = Proxy::start(postgres.address()).await.unwrap();
        proxy.stall_next(stage);
        let url = format!("postgres://postgres:{}@{},{}", postgres.password(), proxy.address(), postgres.address());
        let pool = builder(&url).max_size(1).acquire_timeout(PATIENT);
        let pool = pool.connect_timeout(Duration::from_secs(3)).build().unwrap();

        assert_eq!(port_of(&pool).await, postgres.address().port());
        assert_eq!((proxy.opened(), pool.metrics().connect_failures), (1, 0), "{stage:?}");
    }
}

#[tokio::test]
async fn a_silent_first_host_is_tried_last_while_its_connect_still_hangs() {
    let postgres = Postgres::start().unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("{},{}", silent.local_addr().unwrap(), postgres.address());
    let pool = builder(&format!("postgres://postgres:{}@{hosts}", postgres.password())).acquire_timeout(PATIENT);
    let pool = pool.connect_timeout(2 * PATIENT).build().unwrap();

    let leases = futures_util::future::try_join_all((0..5).map(|_| pool.acquire())).await.unwrap();
    assert_eq!(pool.status().active, leases.len());
}
