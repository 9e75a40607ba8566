//! The lab's server as a child process, and clients for it.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use pgweir_bench::harness::http;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const FLAGS: &str = "--listen 127.0.0.1:0 --admin 127.0.0.1:0 --pool 4 --acquire-timeout 1s --leak-threshold 2s";

pub struct Lab {
    /// What Prometheus calls it.
    pub job: &'static str,
    pub admin: SocketAddr,
    public: SocketAddr,
    _process: Child,
}

impl Lab {
    pub async fn start(job: &'static str, database: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pgweir-bench"));
        command.arg("serve").args(FLAGS.split(' '));
        command.args(["--database-url", database, "--statement", "select from public.orders"]);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let [public, admin] = addresses(process.stdout.take().unwrap(), ["/fast", "/metrics"]).await;
        Self { job, admin, public, _process: process }
    }

    pub async fn get(&self, path: &str) {
        http::get(self.public, path).await.unwrap();
    }

    /// Each client asks again and again until the test ends, and hangs up on a reply that takes 2 s.
    pub fn load(&self, clients: usize, path: &'static str) {
        for server in vec![self.public; clients] {
            tokio::spawn(async move {
                while !matches!(timeout(Duration::from_secs(2), http::get(server, path)).await, Ok(Err(_))) {
                    sleep(Duration::from_millis(fastrand::u64(20..100))).await;
                }
            });
        }
    }
}

/// Reads a program's output for the loopback address on the next line with each of these words.
pub async fn addresses<const N: usize>(
    output: impl AsyncRead + Unpin + Send + 'static,
    words: [&str; N],
) -> [SocketAddr; N] {
    let (mut lines, mut said, mut found) = (BufReader::new(output).lines(), String::new(), Vec::new());
    while let Some(word) = words.get(found.len()) {
        let line = lines.next_line().await.unwrap().unwrap_or_else(|| panic!("it ended without {word:?}:\n{said}"));
        let address = line.split([' ', '=', '/']).find_map(|part| part.parse::<SocketAddr>().ok());
        found.extend(address.filter(|_| line.contains(word)));
        said += &(line + "\n");
    }
    // The program would stop at a pipe that is full or closed.
    tokio::spawn(async move { tokio::io::copy(&mut lines.into_inner(), &mut tokio::io::sink()).await });
    found.try_into().unwrap()
}
