//! How much memory the pool takes. This is a binary of its own because it replaces the allocator.
//!
//! Allocations are counted for each thread, and each test has a runtime with only its own.

use std::hint::black_box;
use std::sync::LazyLock;
use std::task::{Context, Waker};
use std::time::Duration;

use allocation_counter::AllocationInfo;
use futures_util::TryStreamExt;
use pgweir::{Builder, ErrorKind, Pool, Validation};
use pgweir_rig::{Authority, Postgres};
use tokio::runtime::Runtime;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

static SERVER: LazyLock<Postgres> = LazyLock::new(|| {
    let identity = Authority::new("footprint").unwrap().issue("server", &["127.0.0.1"]).unwrap();
    Postgres::builder().tls(&identity).start().expect("the tests need PostgreSQL")
});

fn builder(ssl_mode: &str) -> Builder {
    let url = format!("postgres://postgres:{}@{}?sslmode={ssl_mode}", SERVER.password(), SERVER.address());
    Pool::builder(url).ignore_environment().max_size(1).acquire_timeout(Duration::from_secs(20))
}

fn warm(builder: Builder) -> (Runtime, Pool) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let pool = builder.build().unwrap();
    runtime.block_on(pool.ready()).unwrap();
    (runtime, pool)
}

fn measure(runtime: &Runtime, work: impl Future<Output = ()>) -> AllocationInfo {
    allocation_counter::measure(|| runtime.block_on(work))
}

#[test]
fn a_warm_acquire_and_release_allocates_nothing_and_nor_does_a_hand_off() {
    let (runtime, pool) = warm(builder("disable").validation(Validation::PingAfter(Duration::MAX)));
    let cycles = async || {
        for _ in 0..1_000 {
            let lease = pool.acquire().await.unwrap();
            let (next, ()) = tokio::join!(biased; pool.acquire(), async { drop(lease) });
            black_box(next.unwrap().backend_pid());
        }
    };
    runtime.block_on(cycles());
    assert_eq!(measure(&runtime, cycles()).count_total, 0);
    assert!(pool.metrics().waited > 1_000);
}

#[test]
fn an_idle_connection_holds_under_32_kib_even_after_a_100_mb_row() {
    for ssl_mode in ["disable", "require"] {
        let (runtime, pool) = warm(builder(ssl_mode));
        runtime.block_on(async {
            let (mut lease, large) = (pool.acquire().await.unwrap(), vec![7u8; 100_000_000]);
            assert!(lease.query_one("select $1::bytea", &[&large]).await.unwrap().get::<_, &[u8]>(0) == large);
            lease.query("select generate_series(1, 100000)", &[]).await.unwrap();
            lease.query("select $1::bytea, $2::int4", &[&large, &"not a number"]).await.unwrap_err();
            lease.query("select 1", &[]).await.unwrap();
        });
        // What it holds is what dropping it gives back.
        let connection = runtime.block_on(pool.acquire()).unwrap().detach();
        let bytes = -measure(&runtime, async { drop(connection) }).bytes_current;
        println!("sslmode={ssl_mode}: an idle connection holds {bytes} bytes");
        assert!(pool.metrics().opened == 1 && (KIB as i64..32 * KIB as i64).contains(&bytes));
    }
}

#[test]
fn an_empty_pool_takes_under_16_kib() {
    let (runtime, _first) = warm(builder("disable"));
    let mut pools = Vec::with_capacity(100);
    let built = measure(&runtime, async { pools.extend((0..100).map(|_| builder("disable").build().unwrap())) });
    println!("an empty pool takes {} bytes", built.bytes_current / 100);
    assert!(built.bytes_current / 100 < 16 * KIB as i64);
}

#[test]
fn a_waiter_takes_under_1_kib_and_a_storm_of_them_is_given_back() {
    const WAITERS: usize = 100_000;
    let (runtime, pool) = warm(builder("disable").max_waiters(WAITERS).acquire_timeout(Duration::from_secs(3)));
    let _lease = runtime.block_on(pool.acquire()).unwrap();
    let storm = measure(&runtime, async {
        let mut waiters: Vec<_> = (0..WAITERS).map(|_| Box::pin(pool.acquire())).collect();
        for waiter in &mut waiters {
            assert!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        assert_eq!(pool.status().waiting, WAITERS);
        for waiter in waiters {
            assert_eq!(waiter.await.unwrap_err().kind(), ErrorKind::TimedOut);
        }
    });
    println!("each waiter takes {} bytes at the peak", storm.bytes_max / WAITERS as u64);
    assert!(storm.bytes_max < WAITERS as u64 * KIB && storm.bytes_current < MIB as i64, "{storm:?}");
}

#[test]
fn ten_million_rows_stream_in_constant_memory() {
    let (runtime, pool) = warm(builder("disable"));
    let streaming = measure(&runtime, async {
        let mut lease = pool.acquire().await.unwrap();
        let mut rows = lease.query_stream("select generate_series(1, 10000000)", &[]).await.unwrap();
        let mut expected = 1..=10_000_000;
        while let Some(row) = rows.try_next().await.unwrap() {
            assert_eq!(Some(row.get::<_, i32>(0)), expected.next());
        }
        assert!(expected.is_empty());
    });
    println!("streaming peaks at {} KiB", streaming.bytes_max / KIB);
    assert!(streaming.bytes_max < MIB, "{streaming:?}");
}

#[test]
fn a_million_rows_pass_through_a_stream_that_owns_its_lease_in_constant_memory() {
    let (runtime, pool) = warm(builder("disable"));
    let streaming = measure(&runtime, async {
        let rows = pool.query_stream("select generate_series(1, 1000000), repeat('x', 100)", &[]).await.unwrap();
        let sum = rows.try_fold(0, async |sum, row| Ok(sum + i64::from(row.get::<_, i32>(0))));
        assert_eq!(sum.await.unwrap(), 500_000_500_000);
    });
    println!("an owned stream peaks at {} KiB", streaming.bytes_max / KIB);
    assert!(streaming.bytes_max < MIB, "{streaming:?}");
}

#[test]
fn a_new_label_for_every_lease_takes_bounded_memory() {
    let (runtime, pool) = warm(builder("disable").reset_session(false));
    let labelling = measure(&runtime, async {
        for id in 0..3_000 {
            pool.labelled(format!("GET /orders/{id:0600}")).execute("select", &[]).await.unwrap();
        }
    });
    println!("labels hold {} KiB", labelling.bytes_current / KIB as i64);
    assert!(labelling.bytes_current < MIB as i64, "{labelling:?}");
}

#[test]
fn a_gigabyte_is_copied_each_way_in_constant_memory() {
    const ROWS: u64 = 1 << 18;
    let (runtime, pool) = warm(builder("disable"));
    let row = [&[b'x'; 4_095][..], b"\n"].concat();
    let copying = measure(&runtime, async {
        let mut lease = pool.acquire().await.unwrap();
        // The rows compress to almost nothing, which spares the disk.
        lease.batch_execute("create temp table t (line text)").await.unwrap();
        let mut copy = lease.copy_in("copy t from stdin").await.unwrap();
        for _ in 0..ROWS {
            copy.send(&row).await.unwrap();
        }
        assert_eq!(copy.finish().await.unwrap(), ROWS);
        let (mut copy, mut received) = (lease.copy_out("copy t to stdout").await.unwrap(), 0);
        while let Some(data) = copy.try_next().await.unwrap() {
            assert!(data == row);
            received += data.len() as u64;
        }
        assert_eq!(received, 1_024 * MIB);
    });
    println!("copying peaks at {} KiB", copying.bytes_max / KIB);
    assert!(copying.bytes_max < MIB, "{copying:?}");
}
