//! The alert rules and the dashboard in `docs/monitoring`. This needs `prometheus` and `promtool` on the PATH.

#![cfg(feature = "external-tools")]

mod lab;
mod prometheus;

use std::collections::BTreeSet;
use std::process::Command;

use pgweir::{Cause, Pool};
use pgweir_rig::Postgres;
use serde_json::Value;

use crate::lab::Lab;
use crate::prometheus::Prometheus;

const ALERTS: &str = include_str!("../../../docs/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../docs/monitoring/dashboard.json");

#[test]
fn the_rules_pass_their_unit_tests() {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/monitoring/alerts.test.yml");
    let output = Command::new("promtool").args(["test", "rules", tests]).output().expect("promtool is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn every_fault_that_the_pool_can_name_has_an_alert() {
    for cause in Cause::ALL.into_iter().filter(|cause| ![Cause::Healthy, Cause::Unknown].contains(cause)) {
        assert!(ALERTS.contains(&format!("pgweir_diagnosis{{cause=\"{cause}\"}}")), "none for {cause}");
    }
}

/// Five servers run side by side, each as a job of one Prometheus, so that the test waits only once.
#[tokio::test]
async fn prometheus_fires_the_right_alert_for_each_fault_and_has_data_for_the_dashboard() {
    let postgres = Postgres::start().unwrap();
    let mut migration = Pool::builder(postgres.url()).ignore_environment().connect().await.unwrap();
    migration.batch_execute("create table orders ()").await.unwrap();
    migration.batch_execute("begin; lock table orders").await.unwrap();

    let start = async |job| Lab::start(job, &postgres.url()).await;
    let [healthy, early_leak, leak, lock, overload] = [
        start("healthy").await,
        start("early leak").await,
        start("leak").await,
        start("lock").await,
        start("overload").await,
    ];
    let prometheus = Prometheus::start(ALERTS, &[&healthy, &early_leak, &leak, &lock, &overload]).await;
    // Half a window of calm comes first, as it would in a service that has been running.
    prometheus.wait_for("count(sum_over_time(up[1h]) >= 10) == 5").await;

    healthy.load(2, "/slow?ms=20");
    early_leak.load(2, "/slow?ms=20");
    early_leak.get("/buggy/job?items=0").await;
    leak.load(8, "/buggy/job?items=0");
    lock.load(16, "/work");
    overload.load(30, "/slow?ms=200");

    let outages = [("leak", "PgweirLeak"), ("lock", "PgweirStuck"), ("overload", "PgweirOverload")];
    let pages = outages.map(|(job, _)| (job, "PgweirCallersTurnedAway"));
    let expected = [&outages[..], &pages, &[("early leak", "PgweirLeak")]].concat();
    for (job, alert) in &expected {
        prometheus.wait_for(&format!(r#"ALERTS{{job="{job}", alertname="{alert}", alertstate="firing"}}"#)).await;
    }
    // An outage may make waits long as well. Nothing else may have fired at any time.
    let allowed = [expected, outages.map(|(job, _)| (job, "PgweirSlowAcquires")).into()].concat();
    let fired = prometheus.fired().await;
    assert!(fired.iter().all(|(job, alert)| allowed.contains(&(job, alert))), "{fired:?}");
    prometheus.wait_for(r#"pgweir_acquires_total{job="healthy", outcome="acquired"} > 50"#).await;

    for job in ["healthy", "overload"] {
        every_query_of_the_dashboard_has_data(&prometheus, job).await;
    }
}

/// Fills the variables in as Grafana would, from the values that their own queries offer.
async fn every_query_of_the_dashboard_has_data(prometheus: &Prometheus, job: &str) {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let each = |list: &Value| list.as_array().filter(|items| !items.is_empty()).unwrap().clone();
    let mut chosen = vec![("$__rate_interval".to_owned(), "4s".to_owned())];
    let fill = |query: &str, chosen: &[(String, String)]| {
        chosen.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value))
    };

    for variable in each(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
        let query = variable["query"].as_str().unwrap();
        let arguments = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let (selector, label) = arguments.and_then(|both| both.rsplit_once(", ")).unwrap();
        let series = prometheus.query(&fill(selector, &chosen)).await;
        let offered: BTreeSet<_> = series.iter().filter_map(|series| series["metric"][label].as_str()).collect();
        let value = if label == "job" { offered.get(job) } else { offered.first() };
        let value = value.unwrap_or_else(|| panic!("{query} offers {offered:?}"));
        chosen.push((format!("${}", variable["name"].as_str().unwrap()), (*value).to_owned()));
    }
    for target in each(&dashboard["panels"]).iter().flat_map(|panel| each(&panel["targets"])) {
        let query = fill(target["expr"].as_str().unwrap(), &chosen);
        // A quantile of nothing is NaN, which draws nothing and fails this comparison.
        let drawn = prometheus.query(&format!("(({query}) >= 0)[5m:1s]")).await;
        assert!(!drawn.is_empty(), "no data for {query}");
        for label in target["legendFormat"].as_str().unwrap().split("{{").skip(1) {
            assert!(drawn[0]["metric"][label.trim_end_matches('}')].is_string(), "no {label} in {query}");
        }
    }
}
