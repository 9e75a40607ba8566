//! Callers with a limit of their own.

use std::sync::Arc;

use futures_util::future::join_all;
use pgweir_engine::{Limit, Refusal};
use tokio::time::sleep;

use crate::fake::{Pool, borrower, millis};

fn limit(most: usize, outer: Option<&Arc<Limit>>) -> Arc<Limit> {
    Arc::new(Limit { most, outer: outer.cloned() })
}

#[tokio::test(start_paused = true)]
async fn callers_beyond_a_limit_wait_in_the_gauges_open_nothing_and_are_told_which_limit_was_full() {
    let (pool, two) = (Pool::new(10, |_| {}), limit(2, None));
    let callers = [(); 5].map(|()| pool.spawn_as(borrower(None, Some(&two))));
    sleep(millis(100)).await;
    assert_eq!((pool.gauges(), pool.status().waiting_at_limits), ([2, 0, 2, 3], 3));
    assert!(pool.acquire().await.is_ok());
    let outcomes = join_all(callers).await;
    let is_told = |outcome: &&_| matches!(outcome, Ok(Err(Refusal::TimedOut { limit: Some(2), .. })));
    assert_eq!(outcomes.iter().filter(is_told).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_made_under_another_counts_towards_both() {
    let (pool, outer) = (Pool::new(10, |_| {}), limit(3, None));
    let (narrow, wide) = (limit(1, Some(&outer)), limit(9, Some(&outer)));
    let ask = |limit| pool.spawn_as(borrower(None, Some(limit)));
    let [first, second] = [&narrow; 2].map(ask);
    let others = [&wide; 3].map(ask);
    sleep(millis(100)).await;
    assert_eq!((pool.status().active, second.is_finished(), others[2].is_finished()), (3, false, false));
    others[2].abort();
    drop(first.await);
    assert!(second.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_flood_behind_a_limit_does_not_fill_the_queue_for_others_and_a_limit_of_zero_refuses_at_once() {
    let (pool, one) = (Pool::new(1, |settings| settings.max_waiters = 2), limit(1, None));
    let mut flood = Vec::from([(); 4].map(|()| pool.spawn_as(borrower(None, Some(&one)))));
    assert!(matches!(flood.remove(3).await, Ok(Err(Refusal::QueueFull { limit: Some(1) }))));
    let other = pool.spawn_acquire();
    sleep(millis(100)).await;
    drop(flood.remove(0).await);
    assert!(other.await.unwrap().is_ok());
    let refused = pool.spawn_as(borrower(None, Some(&limit(0, None)))).await;
    assert!(matches!(refused, Ok(Err(Refusal::QueueFull { limit: Some(0) }))));
}
