//! Headless Chromium, driven through `chromedriver`.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fantoccini::key::Key;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, getuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update";

pub const LAPTOP: (u32, u32) = (1280, 720);
pub const PHONE: (u32, u32) = (390, 844);

pub struct Browser {
    client: Client,
    _driver: Driver,
    _files: TempDir,
}

struct Driver(Child);

/// Chromium would outlive a driver that was killed alone.
impl Drop for Driver {
    fn drop(&mut self) {
        let group = self.0.id().and_then(|id| Pid::from_raw(id as i32)).unwrap();
        kill_process_group(group, Signal::KILL).unwrap();
    }
}

impl Browser {
    pub async fn open(url: &str, (width, height): (u32, u32)) -> Self {
        let files = tempfile::tempdir().unwrap();
        let mut command = std::process::Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", files.path()).stdout(Stdio::piped()).process_group(0);
        let mut driver = Driver(Command::from(command).spawn().expect("chromedriver is installed"));
        let mut lines = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().expect("chromedriver says its port");
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };

        // Chromium refuses to start as root with its sandbox on.
        let flags = Vec::from_iter(FLAGS.split_whitespace().chain(getuid().is_root().then_some("--no-sandbox")));
        let screen = json!({ "deviceMetrics": { "width": width, "height": height, "mobile": false, "touch": false } });
        let options = ("goog:chromeOptions".to_owned(), json!({ "args": flags, "mobileEmulation": screen }));
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities([options].into_iter().collect());
        let client = builder.connect(&format!("http://127.0.0.1:{port}")).await.unwrap();
        client.goto(url).await.unwrap();
        Self { client, _driver: driver, _files: files }
    }

    pub async fn go_to(&self, url: &str) {
        self.client.goto(url).await.unwrap();
    }

    pub async fn click(&self, selector: &str) {
        self.client.find(Locator::Css(selector)).await.unwrap().click().await.unwrap();
    }

    /// Types over what is in a field, and presses Enter.
    pub async fn enter(&self, selector: &str, text: &str) {
        let keys = format!("{}a{}{text}{}", Key::Control, Key::Null, Key::Enter);
        self.client.find(Locator::Css(selector)).await.unwrap().send_keys(&keys).await.unwrap();
    }

    /// Evaluates JavaScript, in which `$` finds an element and `inView` says whether all of it is on the screen.
    pub async fn eval(&self, expression: &str) -> Value {
        let script = format!(
            "const $ = (selector) => document.querySelector(selector);
             const inView = (selector) => {{
               const {{ top, bottom, height }} = $(selector).getBoundingClientRect();
               return height > 0 && top >= 0 && bottom <= innerHeight;
             }};
             return ({expression});"
        );
        self.client.execute(&script, Vec::new()).await.unwrap()
    }

    pub async fn wait_until(&self, condition: &str) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while self.eval(condition).await != true {
            assert!(
                Instant::now() < deadline,
                "never true: {condition}\n{}",
                self.eval("document.body.innerText").await
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
