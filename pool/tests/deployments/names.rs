//! One host name, whose addresses change or fall silent. The tests stand in for the name server.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use pgweir::{Builder, ListenEvent, Listener, Pool, RetireReason};
use pgweir_rig::Postgres;
use tokio::time::{sleep, timeout};

use crate::failover::{pair, turn_read_only, write};
use crate::{PATIENCE, builder, eventually, port_of};

#[derive(Clone)]
struct Name(Arc<Mutex<Vec<SocketAddr>>>);

impl Name {
    fn new(addresses: &[SocketAddr]) -> Self {
        Self(Arc::new(Mutex::new(addresses.to_vec())))
    }

    fn point_to(&self, server: &Postgres) {
        *self.0.lock().unwrap() = vec![server.address()];
    }

    fn builder(&self, server: &Postgres, query: &str) -> Builder {
        let addresses = self.0.clone();
        builder(&format!("postgres://postgres:{}@db.invalid?{query}", server.password()))
            .resolver(move |_, _| std::future::ready(Ok(addresses.lock().unwrap().clone())))
    }
}

async fn fill(pool: &Pool) {
    try_join_all((0..pool.status().max_size).map(|_| pool.acquire())).await.unwrap();
}

/// Returns how many were refused first.
async fn write_until_taken(pool: &Pool, limit: Duration) -> Result<usize, usize> {
    let (started, mut refused) = (Instant::now(), 0);
    while started.elapsed() < limit {
        match write(pool).await {
            Ok(_) => return Ok(refused),
            Err(error) => assert_eq!(error.code(), Some("25006"), "{error}"),
        }
        refused += 1;
        sleep(Duration::from_millis(20)).await;
    }
    Err(refused)
}

#[tokio::test]
async fn writes_resume_when_a_name_that_led_to_a_standby_is_put_right() {
    let (primary, standby) = pair();
    let name = Name::new(&[standby.address()]);
    let pool = name.builder(&primary, "").max_size(10).build().unwrap();
    fill(&pool).await;
    let started = Instant::now();
    write_until_taken(&pool, Duration::from_secs(2)).await.unwrap_err();
    let replaced = pool.metrics().retired(RetireReason::ReadOnly);
    assert!((1..=started.elapsed().as_secs() + 1).contains(&replaced), "{replaced}");

    name.point_to(&primary);
    let put_right = Instant::now();
    write_until_taken(&pool, PATIENCE).await.unwrap();
    println!("writes resumed after {:?}", put_right.elapsed());
    assert!(pool.metrics().retired(RetireReason::ReadOnly) <= replaced + 2);
    try_join_all((0..30).map(|_| write(&pool))).await.unwrap();
}

#[tokio::test]
async fn a_pool_that_is_meant_to_be_read_only_replaces_nothing_for_a_refused_write() {
    let (primary, standby) = pair();
    let by_choice = "options=--default_transaction_read_only%3Don";
    for (server, query) in [(&standby, "target_session_attrs=prefer-standby"), (&primary, by_choice)] {
        let pool = Name::new(&[server.address()]).builder(server, query).max_size(1).build().unwrap();
        write_until_taken(&pool, Duration::from_millis(1_200)).await.unwrap_err();
        assert_eq!(pool.metrics().opened, 1, "{query}");
    }
}

#[tokio::test]
async fn silent_addresses_are_passed_over_however_they_came_and_cost_only_the_first_connect() {
    let (primary, standby) = pair();
    let listeners = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let silent = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let (first, second, prefer) = (primary.address(), standby.address(), "target_session_attrs=prefer-standby");
    let cases = [
        (vec![silent[0], first], "", first),
        ([&silent[..], &[first]].concat(), "", first),
        (vec![silent[0], second, silent[1], first], "target_session_attrs=read-write", first),
        (vec![silent[0], first], prefer, first),
        (vec![first, silent[0]], prefer, first),
        (vec![first, silent[0], second], prefer, second),
    ];
    for (addresses, query, expected) in cases {
        let list = addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
        let listed = builder(&format!("postgres://postgres:{}@{list}?{query}", primary.password()));
        let check = async |builder: Builder| {
            let pool = builder.max_size(1).acquire_timeout(PATIENCE).connect_timeout(2 * PATIENCE).build().unwrap();
            port_of(&pool).await;
            // On a busy machine a live server can miss a head start that has been halved, but not twice.
            eventually("the best server", async || {
                pool.retire_all();
                port_of(&pool).await == expected.port()
            })
            .await;
        };
        tokio::join!(check(listed), check(Name::new(&addresses).builder(&primary, query)));
    }
}

#[tokio::test]
async fn a_name_server_that_hangs_or_knows_nothing_leaves_the_next_host_its_turn() {
    let postgres = Postgres::start().unwrap();
    let address = postgres.address();
    let pool = |hosts| {
        let builder = builder(&format!("postgres://postgres:{}@{hosts}", postgres.password()));
        builder.connect_timeout(2 * PATIENCE).resolver(move |name, _| async move {
            match &*name {
                "hangs" => std::future::pending().await,
                "empty" => Ok(Vec::new()),
                _ => Ok(vec![address]),
            }
        })
    };
    timeout(PATIENCE, pool("hangs,empty,right").connect()).await.unwrap().unwrap();
    let error = pool("empty").connect().await.unwrap_err().to_string();
    assert!(error.contains("empty:5432: cannot look up the host name: it has no address"), "{error}");
}

async fn assert_gap_and_then_hears(listener: &mut Listener, server: &Postgres) {
    let started = Instant::now();
    assert_eq!(timeout(PATIENCE, listener.recv()).await.unwrap().unwrap(), ListenEvent::Gap);
    println!("the gap came after {:?}", started.elapsed());
    server.psql("notify orders").unwrap();
    assert!(matches!(timeout(PATIENCE, listener.recv()).await.unwrap().unwrap(), ListenEvent::Notification(_)));
}

#[tokio::test]
async fn a_listener_goes_where_the_pool_goes_and_leaves_a_primary_that_has_turned_read_only() {
    let (first, second) = pair();
    second.promote().unwrap();
    let name = Name::new(&[first.address()]);
    let pool = name.builder(&first, "").build().unwrap();
    let mut listener = pool.listen(["orders"]).await.unwrap();

    name.point_to(&second);
    assert_eq!(port_of(&pool).await, second.address().port());
    assert_gap_and_then_hears(&mut listener, &second).await;

    // This time the pool is not used, and the name is late.
    turn_read_only(&second).await;
    assert!(timeout(Duration::from_secs(4), listener.recv()).await.is_err());
    name.point_to(&first);
    assert_gap_and_then_hears(&mut listener, &first).await;
}

#[tokio::test]
async fn a_connect_that_hangs_on_a_dead_primary_finds_the_new_one() {
    let (primary, standby) = pair();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let dead = silent.local_addr().unwrap();
    let (late, listed) = (Name::new(&[dead]), Name::new(&[dead, standby.address()]));
    let write_through = async |name: &Name| {
        let builder = name.builder(&primary, "target_session_attrs=read-write").max_size(1).acquire_timeout(PATIENCE);
        write(&builder.connect_timeout(2 * PATIENCE).build().unwrap()).await.unwrap()
    };
    let failover = async {
        sleep(Duration::from_secs(3)).await;
        standby.promote().unwrap();
        late.point_to(&standby);
    };
    let ports = tokio::join!(write_through(&late), write_through(&listed), failover);
    assert_eq!([ports.0, ports.1], [i32::from(standby.address().port()); 2]);
}

#[tokio::test]
async fn a_hook_that_fails_on_the_preferred_server_leaves_the_other_its_turn() {
    let (primary, standby) = pair();
    let builder =
        Name::new(&[primary.address(), standby.address()]).builder(&primary, "target_session_attrs=prefer-standby");
    let pool = builder.after_connect(|session| Box::pin(session.batch_execute("insert into written values (1)")));
    assert_eq!(port_of(&pool.build().unwrap()).await, primary.address().port());
}
