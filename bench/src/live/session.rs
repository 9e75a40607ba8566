//! What has been pressed, and what each control does. There is one session, which every browser shares.
//!
//! A fault starts and stops on the pool as it is. A lever needs a new pool, since most settings are fixed when a pool
//! is built. That also gives each run the same start, where the old pool might have leaked leases or a long queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use pgweir::{Builder, Cause, Pool};
use pgweir_server::App;
use tokio::time::{Instant, sleep};

use super::Refusal;
use super::faults::{FAULTS, Fault};
use super::history::History;
use super::levers::{Lever, Levers};
use super::load::Load;
use super::runs::Run;

/// The load stops when no control has been touched for this long.
const LOAD_LASTS: Duration = Duration::from_secs(300);
const RUNS_KEPT: usize = 8;
const CONNECT_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Session {
    pub app: Arc<App>,
    /// Where the levers started.
    pub flags: Levers,
    pub levers: Levers,
    pub load: Load,
    pub load_ends: Instant,
    /// Newest first.
    pub runs: VecDeque<Run>,
    pub history: History,
    /// While the names are hidden, the faults in the order of their letters.
    pub shuffled: Option<Vec<&'static Fault>>,
    /// The answers to choose from in `mystery`.
    pub candidates: &'static [Cause],
    database: Builder,
}

impl Session {
    pub fn new(database: Builder, app: Arc<App>, candidates: &'static [Cause]) -> Self {
        let flags = Levers { settings: app.settings.clone(), fixed: Vec::new() };
        let (levers, load, load_ends) = (flags.clone(), Load::new(), Instant::now());
        let (runs, history, shuffled) = Default::default();
        Self { app, flags, levers, load, load_ends, runs, history, shuffled, candidates, database }
    }

    /// The run that is under way.
    pub fn run(&self) -> Option<&Run> {
        self.runs.front().filter(|_| !self.load.faults().is_empty())
    }

    pub fn measure(&mut self) {
        if Instant::now() >= self.load_ends {
            self.load.stop_all();
        }
        self.history.sample(&self.app);
        let ended = std::iter::from_fn(|| self.load.results.try_recv().ok()).collect();
        if self.run().is_some() {
            self.runs[0].update(self.app.pool.status(), self.history.recent_waits().map(|waits| waits.p99), ended);
        }
    }

    /// Sets a control to `value`. If that replaces the app, the caller is given the old one to close.
    pub fn press(&mut self, name: &str, value: &str) -> Result<Option<Arc<App>>, Refusal> {
        let is_on = || match value {
            "on" | "off" => Ok(value == "on"),
            _ => Err(Refusal::OutOfRange { name: name.into(), allowed: "on or off".into() }),
        };
        let mut replaced = None;
        if let Some(fault) = FAULTS.iter().find(|fault| fault.name == name) {
            match (is_on()?, self.load.has(fault)) {
                (true, false) => self.load.start(fault, &self.app, &self.levers.fixed),
                (false, true) => self.load.stop(fault),
                _ => return Ok(None),
            }
        } else if let Some(lever) = Lever::ALL.into_iter().find(|lever| lever.words()[0] == name) {
            replaced = Some(self.restart(lever.moved(&self.levers, value, &self.flags)?)?);
        } else if name == "restart" {
            replaced = Some(self.restart(self.levers.clone())?);
        } else if name == "put-back" {
            self.load.stop_all();
            replaced = Some(self.restart(self.flags.clone())?);
        } else if name == "hide-names" {
            let mut faults = Vec::from_iter(&FAULTS);
            fastrand::shuffle(&mut faults);
            self.shuffled = is_on()?.then_some(faults);
            return Ok(None);
        } else {
            return Err(Refusal::NoSuchControl);
        }
        self.begin_run();
        Ok(replaced)
    }

    fn restart(&mut self, levers: Levers) -> Result<Arc<App>, Refusal> {
        let new = App::new(self.database.clone(), levers.settings.clone())?;
        tokio::spawn(connect(new.pool.clone()));
        let faults = self.load.faults();
        self.load.stop_all();
        faults.into_iter().for_each(|fault| self.load.start(fault, &new, &levers.fixed));
        self.levers = levers;
        self.history.restart_window();
        Ok(std::mem::replace(&mut self.app, new))
    }

    fn begin_run(&mut self) {
        self.load_ends = Instant::now() + LOAD_LASTS;
        // Moving two levers one after the other would otherwise leave a run that shows nothing.
        self.runs.retain(Run::is_judged);
        let (faults, number) = (self.load.faults(), self.runs.front().map_or(1, |last| last.number + 1));
        if !faults.is_empty() {
            self.runs.push_front(Run::new(number, faults, self.levers.clone(), self.app.pool.status()));
            self.runs.truncate(RUNS_KEPT);
        }
    }
}

/// A pool that has never tried to connect looks healthy, even if the database is down. The page shows the errors.
async fn connect(pool: Pool) {
    while pool.ready().await.is_err() && !pool.is_closed() {
        sleep(CONNECT_AGAIN_AFTER).await;
    }
}

#[cfg(test)]
mod tests {
    use pgweir_server::Settings;

    use super::*;

    #[tokio::test]
    async fn the_load_stops_when_its_time_is_up_and_its_button_goes_dark() {
        let postgres = pgweir_rig::Postgres::start().unwrap();
        let database = Pool::builder(postgres.url()).ignore_environment();
        let mut session = Session::new(database.clone(), App::new(database, Settings::default()).unwrap(), &[]);
        let is_lit = |session: &mut Session| {
            session.measure();
            super::super::controls::faults(session).into_string().contains(r#"aria-pressed="true""#)
        };
        session.press("leak", "on").unwrap();
        assert!(is_lit(&mut session) && session.load_ends <= Instant::now() + LOAD_LASTS);
        session.load_ends = Instant::now();
        assert!(!is_lit(&mut session) && session.run().is_none());
    }
}
