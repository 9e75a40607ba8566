//! The solution in the lab, with every load shortened.

#[path = "../solution/pool.rs"]
mod solution;

use std::time::Duration;

use pgweir_bench::scenarios::with_flags;
use pgweir_workshop::lab::{Plan, report};
use pgweir_workshop::subject;

#[tokio::test(flavor = "multi_thread")]
async fn the_solution_starves_and_leaks_as_pgweir_does() {
    let plan = Plan {
        starve: with_flags("starve", "--pool 2 --workers 8 --slow 200ms --slow-rate 30 --duration 1s").unwrap(),
        leak: with_flags("leak", "--pool 2 --fail-every 4 --duration 2s --timeout 500ms --leak-threshold 1s").unwrap(),
        overload: Duration::from_secs(1),
        turn: Duration::from_millis(10),
    };
    let summary = report("solution", subject!(solution), &plan).await.unwrap().to_json();
    for (pool, name) in ["solution", "pgweir"].into_iter().enumerate() {
        assert_eq!(summary["starve"][pool]["name"], format!("{name} before"));
        assert_eq!(summary["starve"][pool]["peak"]["waiting"], 6);
        assert_ne!(summary["starve"][pool + 2]["requests"]["rejected"], 0);
        assert_eq!(summary["leak"][pool]["settled"]["active"], 2);
        assert_ne!(summary["leak"][pool]["leak_reports"], 0);
        assert_eq!(summary["leak"][pool + 2]["settled"]["active"], 0);
        assert_ne!(summary["overload"][pool]["requests"]["ok"], 0);
        assert!(summary["speed"][pool]["per_s"].as_f64().unwrap() > 0.0);
    }
}
