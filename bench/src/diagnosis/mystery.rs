//! `mystery`: a server with one hidden fault, for a learner to diagnose from the instruments.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow};
use pgweir::{Cause, ErrorKind, Pool};
use pgweir_server::{HolderView, Settings};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until};

use super::cases::{Drawn, FAULTS};
use super::scene::{Stage, start_server};
use crate::live::Live;
use crate::progress::say;
use crate::report::Table;
use crate::report::units::time;

const TRAFFIC_LASTS: Duration = Duration::from_secs(30 * 60);
const CONNECTIONS: usize = 100;
/// The counters are read twice, this far apart, since a rate says more than a total.
const WATCH_FOR: Duration = Duration::from_secs(2);

/// The flags of `mystery`.
#[derive(clap::Args)]
pub struct Mystery {
    /// Replay a case [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
}

impl Mystery {
    /// Plays one case on standard input and output.
    pub async fn run(self) -> Result<()> {
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..100_000));
        let case = Drawn::new(FAULTS[fastrand::Rng::with_seed(!seed).usize(..FAULTS.len())], seed);
        let stage = Stage::new(start_server(CONNECTIONS).await?, seed).await?;
        // The server is there for its live page. The traffic goes straight to its pool.
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let settings = Settings { listen: any_port, admin: any_port, hide_diagnosis: true, ..case.settings.clone() };
        let server = Live::start(stage.scene.proxied_pool(1), settings, &FAULTS).await?;
        let pool = server.pool();
        say(format!("Case {seed}. A service with a pool of {} is about to start failing.", case.settings.pool));
        say(format!("Its live page is http://{}", server.addresses().admin));
        stage.run(case.clone().start(stage.scene.clone(), pool.clone())).await?;
        let asking = async {
            sleep_until(stage.scene.clock().instant(Drawn::ONSET)).await;
            stage.scene.record().mishap.take().map_or(Ok(()), Err)?;
            question(&pool).await
        };
        let answer = tokio::select! {
            answer = asking => answer,
            () = server.run_until(sleep(TRAFFIC_LASTS)) => Err(anyhow!("time is up")),
        };

        let cause = case.cause;
        say(match answer? {
            Some(answer) if answer == cause => format!("\nRight: {cause}."),
            Some(answer) => {
                format!("\nNot {answer}. That would look like this: {}\n\nThe cause: {cause}.", signs(answer))
            }
            None => format!("\nThe cause: {cause}."),
        });
        say(format!("What happened: {}.\nThe signs: {}\nWhat helps: {}", case.story, signs(cause), cause.lever()));
        Ok(())
    }
}

async fn question(pool: &Pool) -> Result<Option<Cause>> {
    // A plain thread, because the runtime would wait at exit for a read on its own blocking pool.
    let (typed, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || io::stdin().lines().try_for_each(|line| typed.blocking_send(line).ok()));

    show_instruments(pool).await;
    loop {
        say("");
        FAULTS.iter().zip(1..).for_each(|(fault, number)| say(format!("  {number}  {fault}")));
        let _ = write!(io::stdout(), "Your answer (Enter reads the instruments again, q gives up): ");
        let _ = io::stdout().flush();
        let Some(line) = lines.recv().await.transpose()? else { return Ok(None) };
        match line.trim().to_lowercase().as_str() {
            "" => show_instruments(pool).await,
            "q" | "quit" => return Ok(None),
            text => match named_fault(text) {
                Some(fault) => return Ok(Some(fault)),
                None => say(format!("{text:?} does not name one of them.")),
            },
        }
    }
}

/// By its number, or by any word of its name: "3", "leak", "a leak", "nested".
fn named_fault(text: &str) -> Option<Cause> {
    let words: Vec<_> = text.split(|character: char| !character.is_alphanumeric()).collect();
    let mut named = FAULTS.into_iter().zip(1..).filter(|(fault, number)| {
        format!("{number} {fault}").replace("held", "held hold").split(' ').any(|word| words.contains(&word))
    });
    named.next().filter(|_| named.next().is_none()).map(|(fault, _)| fault)
}

/// All that the diagnosis itself has to go on, and what the server says.
async fn show_instruments(pool: &Pool) {
    let earlier = pool.metrics();
    sleep(WATCH_FOR).await;
    let (now, diagnosis, holders) = (pool.metrics(), pool.diagnose(), pool.holders());
    say(format!("\nGauges: {}\nEvidence: {}", diagnosis.status, diagnosis.evidence()));
    say(format!(
        "In the last {WATCH_FOR:?}: {} acquired, {} turned away, {} connects succeeded and {} failed.",
        now.acquired - earlier.acquired,
        now.timed_out + now.refused - earlier.timed_out - earlier.refused,
        now.opened - earlier.opened,
        now.connect_failures - earlier.connect_failures,
    ));
    say(format!("The slowest connect that succeeded took {}.", time(now.connect.quantile(1.0))));
    if let Some(error) = pool.connect_error() {
        say(format!("The last connect failed: {error}"));
    }
    let mut table = Table::new(HolderView::COLUMNS);
    for holder in &holders {
        table.row(HolderView::from(holder.clone()).cells());
    }
    say(if holders.is_empty() { "No lease is out.".to_owned() } else { table.to_terminal() });
    say(match pool.investigate().await {
        Ok(investigation) => format!("The server says: {}", investigation.findings()),
        // This error's text has the diagnosis in it.
        Err(error) if error.kind() == ErrorKind::TimedOut => "The server does not answer.".to_owned(),
        Err(error) => format!("The server cannot be asked: {error}"),
    });
}

/// What the instruments show for each cause.
pub(crate) fn signs(cause: Cause) -> &'static str {
    match cause {
        Cause::Healthy => "nobody is kept waiting, and no lease looks lost.",
        Cause::Unknown => "callers wait, and it is too early to tell why.",
        Cause::Overload => "the holders are running SQL, nearly all of their time is in SQL, and new ones keep coming.",
        Cause::HeldAcrossWork => {
            "the holders are idle and hardly any of their time is in SQL, but they stay young: they do come back."
        }
        Cause::Leak => "the holders are idle, overdue, and older each time you look.",
        Cause::NestedAcquire => "the holders have run their SQL, and are waiting for another connection.",
        Cause::Stuck => "the holders are running SQL that never ends, as it does behind a lock.",
        Cause::BlockedRuntime => {
            "much of the hold time is spent waiting to be run, and the server has less to do than the holders think."
        }
        Cause::ConnectionLimit => "fewer connections are open than the pool may have, and the last connect says why.",
        Cause::SlowConnects => "the pool is seldom full, and connects succeed, but they take over a second.",
        _ => "no lease is out, and connects fail or stay in flight.",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_may_be_a_number_or_a_word_but_not_two_of_them() {
        assert_eq!(named_fault("3"), Some(Cause::Leak));
        assert_eq!(named_fault("it's a leak!"), Some(Cause::Leak));
        assert_eq!(named_fault("hold"), Some(Cause::HeldAcrossWork));
        assert_eq!(named_fault("leak or overload"), None);
        assert_eq!(named_fault("10"), None);
    }
}
