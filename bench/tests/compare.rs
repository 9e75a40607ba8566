//! The comparison's workloads run and check their results. Their speed is for `make compare` to show.

#![cfg(all(feature = "peers", feature = "external-tools"))]

use std::time::Duration;

use pgweir_bench::compare::{Options, run};
use pgweir_bench::report::Verdict;

fn briefly(only: &str) -> Options {
    Options { only: only.split(',').map(String::from).collect(), rounds: 2, turn: Duration::from_millis(10) }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_workload_gives_a_ratio_within_its_range() {
    let against_peers = "overload,isolation,cycle-1,handoff,point-str,point-tls,point-pgbouncer,point-clean,point-pgbench,\
                         rows-1000,function,write-str,txn-str,batched-best,wide-rows,copy-in,connect-tls";
    let names = &format!("{against_peers},within,run,query-as,owned-stream,until");
    let report = run(briefly(names)).await.unwrap();
    assert!(
        report.closing_words().unwrap().contains("Of 10 workloads against deadpool")
            && report.verdict() == Verdict::Pass
    );
    let page = report.to_html();
    let chart = &page[..page.find("</svg>").unwrap()];
    assert!(
        ["Insert a row, as text", "through PgBouncer (deadpool query_typed)"].iter().all(|row| chart.contains(row))
    );
    let summary = report.to_json();
    let workloads = summary["workloads"].as_array().unwrap();
    assert_eq!(
        workloads.iter().map(|workload| workload["name"].as_str().unwrap()).collect::<Vec<_>>().join(","),
        *names
    );
    for workload in workloads {
        let [least, ratio, most] = ["ratio_min", "ratio", "ratio_max"].map(|key| workload[key].as_f64().unwrap());
        assert!(least <= ratio && ratio <= most && workload["best_peer"].is_string(), "{workload}");
    }
}

#[tokio::test]
async fn an_unknown_workload_is_named_beside_the_known_ones() {
    let error = run(briefly("cycle-2")).await.unwrap_err().to_string();
    assert!(error.contains("\"cycle-2\"") && error.contains("cycle-64"), "{error}");
}
