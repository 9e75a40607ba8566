//! Incidents in which the holders are at fault, or what they wait for. They were written without sight of the rules.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir::Pool;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, ms, read, work};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(plan_regression, Overload, 5.0..10.0,
            "One route's query became slow but still finishes, so more SQL is asked for than the pool can run."),
        case!(sale_with_retries, Overload, 5.0..10.0,
            "Ordinary transactions arrive faster than they can be run, and retries add to them."),
        case!(failover_to_far_region, Overload, 5.0..10.0,
            "Holders do nothing but SQL and all come back, but each round trip now costs too much for the traffic."),
        case!(payment_gateway_degrades, HeldAcrossWork, 6.0..11.0,
            "Transactions stay open across a call to a gateway that has become slow, while the database idles."),
        case!(middleware_holds_through_upload, HeldAcrossWork, 5.0..11.5,
            "Every lease comes back, but only after seconds spent receiving a request body."),
        case!(error_path_parks_transactions, Leak, 6.5..11.5,
            "A rare error path stores its transaction for ever, until none are left."),
        case!(audit_consumer_hangs, Leak, 6.0..11.5,
            "Holders wait for ever on a full channel: they run no SQL and will never come back."),
        case!(websockets_keep_their_lease, Leak, 5.0..10.0,
            "Leases are being lost, well past the leak threshold, even though the pool has not yet run dry."),
        case!(helper_takes_pool_in_transaction, NestedAcquire, 4.5..10.0,
            "At the peak every holder is a transaction waiting for a second connection for its helper."),
        case!(resolvers_spawned_under_a_lease, NestedAcquire, 2.0..8.0,
            "Each holder waits for child tasks that need connections from the same pool."),
        case!(forgotten_psql_locks_hot_row, Stuck, 5.5..11.0,
            "One route's updates wait on an outsider's row lock, and have gradually taken every connection."),
        case!(synchronous_standby_lost, Stuck, 4.5..10.5,
            "Every commit waits for a standby that is gone; only cancellation ever frees a connection.")
            .on_its_own_server(),
        case!(password_hashing_on_workers, BlockedRuntime, 4.5..10.0,
            "A route that never touches the pool blocks the workers, and that alone delays the others."),
        case!(config_reload_under_std_mutex, BlockedRuntime, 4.0..10.0,
            "The workers spend most of their time blocked on a mutex that a slow reload holds."),
    ]
}

/// At 3 s a search goes from 10 ms to 700 ms. Browsers give up after 2 s.
async fn plan_regression(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(6).acquire_timeout(ms(1000)).build()?;
    let clock = scene.clock();
    scene.open_loop(&pool, || 70.0, ms(2000), |pool| read(pool, 5));
    let handler =
        move |pool: Pool| async move { pool.batch_execute(&work(if clock.seconds() < 3.0 { 10 } else { 700 })).await };
    scene.open_loop(&pool, || 18.0, ms(2000), handler);
    Ok(pool)
}

/// Checkouts climb to twice what the pool can do. Each has a deadline, and is tried twice more if it fails.
async fn sale_with_retries(scene: Scene) -> Result<Pool> {
    async fn checkout(pool: &Pool) -> Result<(), pgweir::Error> {
        let mut transaction = pool.within(ms(600)).begin().await?;
        transaction.batch_execute(&work(50)).await?;
        transaction.execute("insert into orders default values", &[]).await?;
        transaction.batch_execute(&work(50)).await?;
        transaction.commit().await
    }
    let pool = scene.pool(9).max_waiters(50).build()?;
    let clock = scene.clock();
    let handler = |pool: Pool| async move {
        for _ in 0..2 {
            if checkout(&pool).await.is_ok() {
                return Ok(());
            }
            sleep(ms(50)).await;
        }
        checkout(&pool).await
    };
    scene.open_loop(&pool, move || clock.ramp((1.0, 6.0), 30.0, 170.0), NEVER, handler);
    Ok(pool)
}

/// At 3 s the round trip goes to 80 ms, under transactions of trivial statements.
async fn failover_to_far_region(scene: Scene) -> Result<Pool> {
    let pool = scene.proxied_pool(10).acquire_timeout(ms(2000)).build()?;
    scene.network_at(3.0, |network| network.set_latency(ms(80)));
    let handler = |pool: Pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.query("select value from counters where id = $1", &[&1_i32]).await?;
        transaction.execute("insert into orders default values", &[]).await?;
        transaction.query("select max(id) from orders", &[]).await?;
        transaction.commit().await
    };
    scene.open_loop(&pool, || 60.0, NEVER, handler);
    Ok(pool)
}

/// A call inside a transaction slides from 30 ms to 1.2 s, beside plain reads.
async fn payment_gateway_degrades(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(20).acquire_timeout(ms(1500)).build()?;
    let clock = scene.clock();
    scene.open_loop(&pool, || 80.0, NEVER, |pool| read(pool, 15));
    let handler = move |pool: Pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.execute("insert into orders default values", &[]).await?;
        sleep(ms((clock.ramp((2.0, 6.0), 30.0, 1200.0) * (0.5 + fastrand::f64())) as u64)).await;
        transaction.batch_execute(&work(10)).await?;
        transaction.commit().await
    };
    scene.open_loop(&pool, || 35.0, NEVER, handler);
    Ok(pool)
}

/// The lease that checked the session is kept while a phone uploads for 2 to 3.5 s.
async fn middleware_holds_through_upload(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(3).acquire_timeout(ms(500)).build()?;
    scene.closed_loop(&pool, 8, ms(100), |pool| async move {
        let mut lease = pool.acquire().await?;
        lease.batch_execute(&work(3)).await?;
        sleep(ms(fastrand::u64(2000..3500))).await;
        lease.batch_execute("insert into orders default values").await
    });
    Ok(pool)
}

/// One request in twenty parks its transaction for a retry that nothing ever runs.
async fn error_path_parks_transactions(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(12).acquire_timeout(ms(1000)).build()?;
    let (parked, served) = (Arc::new(tokio::sync::Mutex::new(Vec::new())), Arc::new(AtomicUsize::new(0)));
    let handler = move |pool: Pool| {
        let (parked, served) = (parked.clone(), served.clone());
        async move {
            let mut transaction = pool.begin().await?;
            transaction.batch_execute(&work(10)).await?;
            if served.fetch_add(1, Ordering::Relaxed) % 20 == 19 {
                parked.lock().await.push(transaction);
                return Ok(());
            }
            transaction.commit().await
        }
    };
    scene.open_loop(&pool, || 60.0, NEVER, handler);
    Ok(pool)
}

/// Handlers send an audit event before they release. At 2 s its consumer hangs. Acquires have no timeout.
async fn audit_consumer_hangs(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(24).acquire_timeout(None).build()?;
    let (clock, (audit, mut events)) = (scene.clock(), mpsc::channel(32));
    tokio::spawn(async move {
        while clock.seconds() < 2.0 {
            events.recv().await;
        }
        pending::<()>().await;
    });
    let handler = move |pool: Pool| {
        let audit = audit.clone();
        async move {
            let mut lease = pool.acquire().await?;
            lease.batch_execute(&work(12)).await?;
            audit.send("read").await.ok();
            Ok(())
        }
    };
    scene.open_loop(&pool, || 70.0, NEVER, handler);
    Ok(pool)
}

/// Each new socket checks its token and then keeps the lease. The pool is large, so far.
async fn websockets_keep_their_lease(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(30).leak_threshold(ms(2000)).build()?;
    scene.open_loop(&pool, || 60.0, NEVER, |pool| read(pool, 10));
    scene.closed_loop(&pool, 1, ms(500), |pool| async move {
        let mut lease = pool.acquire().await?;
        lease.batch_execute(&work(3)).await?;
        tokio::spawn(async move {
            let _kept = lease;
            pending::<()>().await;
        });
        Ok(())
    });
    Ok(pool)
}

/// A helper reads through the pool in the middle of a transaction. That is harmless until the peak at 3 s.
async fn helper_takes_pool_in_transaction(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).acquire_timeout(ms(2000)).build()?;
    let clock = scene.clock();
    let rate = move || if clock.seconds() < 3.0 { 15.0 } else { 130.0 };
    scene.open_loop(&pool, || 20.0, NEVER, |pool| read(pool, 5));
    scene.open_loop(&pool, rate, NEVER, |pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.batch_execute(&work(45)).await?;
        read(pool.clone(), 3).await?;
        transaction.commit().await
    });
    Ok(pool)
}

/// A GraphQL handler keeps its lease while it spawns a task for each field. The default queue would serve the
/// fields first, and there would be no incident.
async fn resolvers_spawned_under_a_lease(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(5).queue_order(pgweir::QueueOrder::Fifo).acquire_timeout(ms(1200)).build()?;
    scene.closed_loop(&pool, 14, ms(30), |pool| async move {
        let mut lease = pool.acquire().await?;
        lease.batch_execute(&work(10)).await?;
        let fields = (0..3).map(|_| tokio::spawn(read(pool.clone(), 5)));
        try_join_all(fields).await.unwrap_or_default().into_iter().collect()
    });
    Ok(pool)
}

/// At 2 s somebody updates the counter by hand and goes to lunch. One request in ten needs that row.
async fn forgotten_psql_locks_hot_row(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(14).acquire_timeout(ms(3000)).build()?;
    let mut psql = scene.pool(1).connect().await?;
    scene
        .at(2.0, async move |_| Ok(psql.batch_execute("begin; update counters set value = 0").await.map(|()| psql)?));
    scene.open_loop(&pool, || 72.0, NEVER, |pool| read(pool, 10));
    let handler = |pool: Pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.execute("insert into orders default values", &[]).await?;
        transaction.execute("update counters set value = value + 1 where id = 1", &[]).await?;
        transaction.commit().await
    };
    scene.open_loop(&pool, || 8.0, NEVER, handler);
    Ok(pool)
}

/// From 2.5 s no commit is acknowledged. The gateway drops each request after 3 s.
async fn synchronous_standby_lost(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).build()?;
    scene.at(2.5, async |scene| {
        scene.admin("alter system set synchronous_standby_names = 'gone'").await?;
        scene.admin("select pg_reload_conf()").await
    });
    let handler = |pool: Pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.execute("insert into orders default values", &[]).await?;
        transaction.commit().await
    };
    scene.open_loop(&pool, || 30.0, ms(3000), handler);
    Ok(pool)
}

/// From 2 s a wave of logins hashes passwords on the workers, 300 ms each.
async fn password_hashing_on_workers(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(6).acquire_timeout(ms(500)).build()?;
    let clock = scene.clock();
    scene.open_loop(&pool, || 80.0, NEVER, |pool| read(pool, 8));
    let handler = move |_: Pool| async move {
        if clock.seconds() > 2.0 {
            thread::sleep(ms(300));
        }
        Ok(())
    };
    scene.open_loop(&pool, || 6.5, NEVER, handler);
    Ok(pool)
}

/// From 2 s a thread holds the flags' mutex for 1.1 s in every 1.3 s. Each handler reads a flag first.
async fn config_reload_under_std_mutex(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(4).acquire_timeout(ms(800)).build()?;
    let flags = Arc::new(Mutex::new(()));
    let reloading = flags.clone();
    let reload = move || {
        for _ in 0..7 {
            let guard = reloading.lock();
            thread::sleep(ms(1100));
            drop(guard);
            thread::sleep(ms(200));
        }
    };
    scene.at(2.0, async |_| Ok(spawn_blocking(reload).await?));
    let handler = move |pool: Pool| {
        let flags = flags.clone();
        async move {
            drop(flags.lock());
            read(pool, 15).await
        }
    };
    scene.open_loop(&pool, || 70.0, NEVER, handler);
    Ok(pool)
}
