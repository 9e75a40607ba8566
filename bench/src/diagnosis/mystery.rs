//! `mystery`: a server with one hidden fault, for a learner to diagnose from the instruments.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use pgweir::Cause;
use pgweir_server::HolderView;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::case::{Case, FAULTS, LARGEST_POOL, ONSET};
use crate::database::{Database, DatabaseOptions};
use crate::harness::ServerProcess;
use crate::progress::say;
use crate::report::Table;
use crate::report::units::percent;

const TRAFFIC_LASTS: Duration = Duration::from_secs(30 * 60);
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
        let mut case = Case::draw(FAULTS[fastrand::Rng::with_seed(!seed).usize(..FAULTS.len())], seed);
        case.settings.hide_diagnosis = true;
        let database = Database::with_room_for(LARGEST_POOL, &DatabaseOptions::default()).await?;
        let answer = case.stage(&database, TRAFFIC_LASTS, async |server| {
            say(format!("Case {seed}. A service with a pool of {} is about to start failing.", case.settings.pool));
            say(format!("Its live page is http://{}", server.addresses().admin));
            sleep(ONSET).await;
            question(server).await
        });

        let cause = case.cause;
        say(match answer.await? {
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

async fn question(server: &ServerProcess) -> Result<Option<Cause>> {
    // A plain thread, because the runtime would wait at exit for a read on its own blocking pool.
    let (typed, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || io::stdin().lines().try_for_each(|line| typed.blocking_send(line).ok()));

    show_instruments(server).await?;
    loop {
        say("");
        FAULTS.iter().zip(1..).for_each(|(fault, number)| say(format!("  {number}  {fault}")));
        let _ = write!(io::stdout(), "Your answer (Enter reads the instruments again, q gives up): ");
        let _ = io::stdout().flush();
        let Some(line) = lines.recv().await.transpose()? else { return Ok(None) };
        match line.trim().to_lowercase().as_str() {
            "" => show_instruments(server).await?,
            "q" | "quit" => return Ok(None),
            text => match named_fault(text) {
                Some(fault) => return Ok(Some(fault)),
                None => say(format!("{text:?} does not name one of the five.")),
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

async fn show_instruments(server: &ServerProcess) -> Result<()> {
    let earlier = server.gauges().await?;
    sleep(WATCH_FOR).await;
    let (now, holders) = (server.gauges().await?, server.holders().await?);
    let in_sql = (now.hold_in_sql_ms - earlier.hold_in_sql_ms).max(0.0);
    let outside = (now.hold_outside_sql_ms - earlier.hold_outside_sql_ms).max(0.0);
    say(format!("\n{now}  connecting {}", now.connecting));
    say(format!(
        "In the last {WATCH_FOR:?}: {} acquired, {} turned away, {} failed connects, {} of hold time in SQL.",
        now.acquired - earlier.acquired,
        now.timed_out + now.refused - earlier.timed_out - earlier.refused,
        now.connect_failures - earlier.connect_failures,
        percent(in_sql / (in_sql + outside).max(f64::MIN_POSITIVE)),
    ));
    let mut table = Table::new(HolderView::COLUMNS);
    for holder in &holders {
        table.row(holder.cells());
    }
    say(if holders.is_empty() { "No lease is out.".to_owned() } else { table.to_terminal() });
    Ok(())
}

fn signs(cause: Cause) -> &'static str {
    match cause {
        Cause::Overload => "the holders are running SQL, nearly all of their time is in SQL, and new ones keep coming.",
        Cause::HeldAcrossWork => {
            "the holders are idle and hardly any of their time is in SQL, but they stay young: they do come back."
        }
        Cause::Leak => "the holders are idle, all from one line, and older each time you look. Nothing is acquired.",
        Cause::NestedAcquire => {
            "the holders ran their SQL and then went idle, and they come back about one acquire timeout later. \
             They are among the waiters."
        }
        _ => "callers wait although the pool is not all leased, and connects fail or stay in flight.",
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
        assert_eq!(named_fault("6"), None);
    }
}
