//! The scenarios against deadpool, shortened.

use pgweir_bench::database::{Database, DatabaseOptions};
use pgweir_bench::rivals;
use pgweir_bench::scenarios::with_flags;

#[tokio::test(flavor = "multi_thread")]
async fn both_pools_starve_and_leak_alike_and_only_ours_names_the_line() {
    let database = Database::open(&DatabaseOptions::default()).await.unwrap();
    let starve = with_flags("starve", "--pool 2 --workers 8 --slow 200ms --slow-rate 30 --duration 1s").unwrap();
    let leak = with_flags("leak", "--pool 2 --fail-every 4 --duration 2s --timeout 500ms").unwrap();
    let report = rivals::report_with(&database, &starve, &leak).await.unwrap();

    let summary = report.to_json();
    for pool in 0..2 {
        assert_eq!(summary["starve"][pool]["peak"]["waiting"], 6);
        assert_eq!(summary["leak"][pool]["settled"]["active"], 2);
        assert_eq!(summary["leak"][pool + 2]["settled"]["active"], 0);
        assert_eq!(summary["spike"][pool]["requests"]["ok"], 50);
    }
    let text = report.to_terminal();
    let naming: Vec<_> = text.lines().filter(|line| line.contains("service.rs:")).collect();
    assert!(matches!(naming[..], [line] if line.contains("pgweir before")), "{text}");
}
