//! The server as a child process of this same binary, so that an installed bench needs no other file.
//!
//! The parent writes a [`Launch`] to the child's standard input, which keeps the password out of `ps`,
//! and the child answers with its addresses. The child serves until that pipe closes, so it cannot
//! outlive a parent that was killed.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::{FutureExt, select};
use pgweir_server::{Addresses, Gauges, Server, Settings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::http;
use crate::database::{self, Database};
use crate::progress::say;

/// The hidden subcommand that runs [`serve_for_parent`].
pub const SUBCOMMAND: &str = "child-server";

const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

type Log = Vec<(Instant, String)>;

/// All that a child server is told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// The connection string.
    pub url: String,
    /// PostgreSQL settings for each of its sessions.
    pub session: Vec<(String, String)>,
    /// Its flags.
    pub settings: Settings,
}

impl Launch {
    /// A server on free loopback ports, in the database's schema.
    pub fn new(database: &Database, settings: Settings) -> Self {
        let session = database.settings().map(|(name, value)| (name.to_owned(), value)).into();
        let settings = Settings { listen: ANY_LOOPBACK_PORT, admin: ANY_LOOPBACK_PORT, ..settings };
        Self { url: database.url().to_owned(), session, settings }
    }
}

/// The child's side.
pub async fn serve_for_parent(signalled: impl Future<Output = ()>) -> Result<()> {
    let line = io::stdin().lines().next().context("no settings on standard input")??;
    let Launch { url, session, settings } = serde_json::from_str(&line)?;
    pgweir_server::log_to_stderr();
    let server = Server::start(database::builder(&url, session), settings).await?;
    say(serde_json::to_string(&server.addresses())?);

    // A plain thread, because the runtime would wait at exit for a read on its own blocking pool.
    let (parent_left, stop) = oneshot::channel();
    std::thread::spawn(move || parent_left.send(io::copy(&mut io::stdin(), &mut io::sink())));
    server.run_until(select(stop, pin!(signalled)).map(drop)).await;
    Ok(())
}

/// The parent's side. Dropping it kills the child.
pub struct ServerProcess {
    child: Child,
    addresses: Addresses,
    earlier_log: Log,
    log: JoinHandle<Log>,
}

impl ServerProcess {
    /// Returns once the server is listening and has `min_idle` connections open.
    pub async fn start(launch: &Launch) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, Ctrl-C reaches it only through us.
        let mut child = command.process_group(0).kill_on_drop(true).spawn().context("cannot start the server")?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (&mut child.stdin, child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three were piped")
        };
        let log = tokio::spawn(read_log(stderr));
        stdin.write_all((serde_json::to_string(launch)? + "\n").as_bytes()).await?;
        let Some(line) = BufReader::new(stdout).lines().next_line().await? else {
            let (_, last_words) = log.await?.pop().context("the server ended without a word")?;
            bail!("the server did not start: {}", last_words.trim_start_matches("error: "));
        };
        Ok(Self { child, addresses: serde_json::from_str(&line)?, earlier_log: Vec::new(), log })
    }

    /// Where it listens. A restart changes that.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// Reads `/gauges`.
    pub async fn gauges(&self) -> Result<Gauges> {
        self.read("/gauges").await
    }

    /// Kills the process and starts another.
    pub async fn restart(&mut self, launch: &Launch) -> Result<()> {
        self.child.kill().await?;
        let killed = std::mem::replace(self, Self::start(launch).await?);
        self.earlier_log = killed.stop().await?;
        Ok(())
    }

    /// Shuts the server down, and gives each line that it logged until now with the time at which it came.
    pub async fn stop(mut self) -> Result<Log> {
        let now = Instant::now();
        // Waiting closes the child's standard input first, which is its cue.
        timeout(ANSWER_LIMIT, self.child.wait()).await.context("the server did not stop")??;
        Ok(self.earlier_log.into_iter().chain(self.log.await?).filter(|(at, _)| *at <= now).collect())
    }

    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let response = async { timeout(ANSWER_LIMIT, http::get(self.addresses.admin, path)).await? };
        Ok(serde_json::from_slice(response.await.with_context(|| format!("the server did not answer {path}"))?.body())?)
    }
}

async fn read_log(stderr: ChildStderr) -> Log {
    let (mut lines, mut log) = (BufReader::new(stderr).lines(), Vec::new());
    while let Ok(Some(line)) = lines.next_line().await {
        // The logger's own time stamp is the wall clock's, and a report counts from the start of the run.
        let stamped =
            line.split_once("Z ").filter(|(stamp, _)| stamp.starts_with(|first: char| first.is_ascii_digit()));
        log.push((Instant::now(), stamped.map_or(line.as_str(), |(_, rest)| rest).trim().to_owned()));
    }
    log
}
