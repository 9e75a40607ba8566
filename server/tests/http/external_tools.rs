//! The metrics as Prometheus reads them. This needs `promtool` on the PATH.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::support::{get, starved};

#[tokio::test]
async fn promtool_accepts_the_metrics() {
    for flags in [&[][..], &["--hide-diagnosis"]] {
        let (server, _clients) = starved(flags).await;
        let metrics = get(server.admin, "/metrics").await.body;
        let mut promtool = Command::new("promtool");
        promtool.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut promtool = promtool.spawn().expect("promtool is installed");
        promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).await.unwrap();
        let output = promtool.wait_with_output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(metrics.contains("db_client_connection_wait_time_seconds_bucket"));
    }
}
