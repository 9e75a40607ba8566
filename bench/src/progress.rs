//! What the user sees while a command runs: one live line in a terminal, plain lines in a pipe.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// A log should show that the run is alive without being flooded.
const PLAIN_LINE_INTERVAL: Duration = Duration::from_secs(3);

/// Prints a line. Unlike `println!` it survives `| head`, so the result files are still written.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// The progress of one step of known length.
pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    next_plain_line: Instant,
}

impl Progress {
    /// Starts a step that should take about `expected`.
    pub fn start(name: &str, expected: Duration) -> Self {
        let style = ProgressStyle::with_template("{prefix:>14.bold} {bar:10.cyan/black.bright} {wide_msg}");
        let bar = ProgressBar::new(expected.as_millis() as u64).with_prefix(name.to_owned());
        let started = Instant::now();
        Self { bar: bar.with_style(style.expect("the template is valid")), started, next_plain_line: started }
    }

    /// Shows the step's current state. Call it as often as you like.
    pub fn show(&mut self, state: impl Display) {
        let (now, elapsed) = (Instant::now(), self.started.elapsed());
        let message = format!("{:>3}s  {state}", elapsed.as_secs());
        if !self.bar.is_hidden() {
            self.bar.set_position(elapsed.as_millis() as u64);
            self.bar.set_message(message);
        } else if now >= self.next_plain_line {
            self.next_plain_line = now + PLAIN_LINE_INTERVAL;
            say(format!("{:>14} {message}", self.bar.prefix()));
        }
    }

    /// Replaces the live line with one that stays.
    pub fn finish(self, outcome: impl Display) {
        self.bar.finish_and_clear();
        say(format!("{:>14} {outcome}", self.bar.prefix()));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
