//! A real Prometheus on loopback, whose rules run twelve times as fast as they are written.

use std::fs;
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use pgweir_bench::harness::http;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::lab::{Lab, addresses};

pub struct Prometheus {
    address: SocketAddr,
    _process: Child,
    _folder: TempDir,
}

impl Prometheus {
    pub async fn start(rules: &str, labs: &[&Lab]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let job = |lab: &&Lab| json!({ "job_name": lab.job, "static_configs": [{ "targets": [lab.admin] }] });
        let config = json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": ["alerts.yml"],
            "scrape_configs": labs.iter().map(job).collect::<Vec<_>>(),
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        fs::write(folder.path().join("alerts.yml"), hastened(rules)).unwrap();

        let mut command = Command::new("prometheus");
        command.args(["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]);
        command.current_dir(&folder).stderr(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().expect("prometheus is installed");
        let [address] = addresses(process.stderr.take().unwrap(), ["Listening on"]).await;
        let ready = async || http::get(address, "/-/ready").await.unwrap().status().is_success();
        assert!(eventually(ready).await, "Prometheus never became ready");
        Self { address, _process: process, _folder: folder }
    }

    pub async fn query(&self, query: &str) -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let reply = http::get(self.address, &format!("/api/v1/query?query={encoded}")).await.unwrap();
        let reply: Value = serde_json::from_slice(reply.body()).unwrap();
        reply["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {reply}")).clone()
    }

    pub async fn wait_for(&self, query: &str) {
        let has_data = eventually(async || !self.query(query).await.is_empty()).await;
        assert!(has_data, "never {query}, and these fired: {:?}", self.fired().await);
    }

    /// The job and the name of every alert that has fired so far.
    pub async fn fired(&self) -> Vec<(String, String)> {
        let alerts = self.query(r#"count_over_time(ALERTS{alertstate="firing"}[1h])"#).await;
        let label = |alert: &Value, name| alert["metric"][name].as_str().unwrap().to_owned();
        alerts.iter().map(|alert| (label(alert, "job"), label(alert, "alertname"))).collect()
    }
}

/// Each minute of a window or a `for` becomes five seconds. The pool's own clock is not hastened, and it needs a few
/// seconds to tell a lock from slow statements, so a window must stay well above that.
fn hastened(rules: &str) -> String {
    (1..10).fold(rules.to_owned(), |rules, minutes| {
        let (slow, fast) = (format!("{minutes}m"), format!("{}s", 5 * minutes));
        rules
            .replace(&format!("[{slow}]"), &format!("[{fast}]"))
            .replace(&format!("for: {slow}"), &format!("for: {fast}"))
    })
}

async fn eventually(holds: impl AsyncFn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while Instant::now() < deadline {
        if holds().await {
            return true;
        }
        sleep(Duration::from_millis(250)).await;
    }
    false
}
