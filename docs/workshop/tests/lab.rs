//! The solutions in the lab, with every load shortened.

#[path = "../solution/connection.rs"]
mod connection;
#[path = "../solution/pool.rs"]
mod pool;

use std::time::Duration;

use pgweir_bench::scenarios::with_flags;
use pgweir_workshop::lab::{Plan, report};
use pgweir_workshop::{Subject, driver, subject};
use serde_json::Value;

async fn starves_and_leaks_as_pgweir_does(subject: Subject, turn: Option<Duration>) -> Value {
    let plan = Plan {
        starve: with_flags("starve", "--pool 2 --workers 8 --slow 200ms --slow-rate 30 --duration 1s").unwrap(),
        leak: with_flags("leak", "--pool 2 --fail-every 4 --duration 2s --timeout 500ms --leak-threshold 1s").unwrap(),
        overload: Duration::from_secs(1),
        turn,
    };
    let summary = report("solution", subject, &plan).await.unwrap().to_json();
    for (pool, name) in ["solution", "pgweir"].into_iter().enumerate() {
        assert_eq!(summary["starve"][pool]["name"], format!("{name} before"));
        assert_eq!(summary["starve"][pool]["peak"]["waiting"], 6);
        assert_eq!(summary["starve"][pool]["requests"]["failed"], 0);
        assert_ne!(summary["starve"][pool + 2]["requests"]["rejected"], 0);
        assert_eq!(summary["leak"][pool]["settled"]["active"], 2);
        assert_ne!(summary["leak"][pool]["leak_reports"], 0);
        assert_eq!(summary["leak"][pool + 2]["settled"]["active"], 0);
        assert_ne!(summary["leak"][pool + 2]["requests"]["ok"], 0);
        assert_ne!(summary["overload"][pool]["requests"]["ok"], 0);
    }
    summary
}

#[tokio::test(flavor = "multi_thread")]
async fn the_solutions_pool_starves_and_leaks_as_pgweir_does_on_either_connection() {
    let summary = starves_and_leaks_as_pgweir_does(subject!(pool), Some(Duration::from_millis(10))).await;
    assert!((0..2).all(|pool| summary["speed"][pool]["per_s"].as_f64().unwrap() > 0.0));
    starves_and_leaks_as_pgweir_does(subject!(pool).on(driver!(connection)), None).await;
}
