//! The instruments as their real readers see them. These need `chromium` and `promtool` on the PATH.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::support::{get, starved};

const CHROMIUM_FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
                              --disable-background-networking --disable-component-update --enable-logging=stderr";

#[tokio::test]
async fn in_a_browser_the_page_refreshes_during_starvation_and_markup_stays_text() {
    let (server, _clients) = starved(&[]).await;
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(CHROMIUM_FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
    // The browser's clock runs ahead, so the page has refreshed itself before it is dumped.
    chromium.args(["--virtual-time-budget=3500", "--dump-dom", &format!("http://{}/", server.admin)]);
    let output = chromium.kill_on_drop(true).output().await.expect("chromium is installed");
    let (page, log) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8_lossy(&output.stderr));

    assert!(page.contains("data-refreshed"), "the page's script did not fetch new readings: {log}\n{page}");
    assert!(page.contains("probably overload") && page.contains("<svg") && page.contains("<b>3 of 3</b>"), "{page}");
    assert!(page.contains("&lt;img src=x id=injected&gt;") && page.contains("&lt;/td&gt;&lt;script&gt;"), "{page}");
    assert!(!page.contains("id=\"injected\""), "{page}");
    assert!(!log.contains("CONSOLE"), "the page logged an error: {log}");
}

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
