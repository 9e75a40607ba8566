//! Stale connections: the server, or a NAT on the way, drops them while they sit idle in the pool.

use std::time::Duration;

use anyhow::Result;
use pgweir_chart::{Colour, Figure, Series};
use pgweir_rig::Proxy;
use pgweir_server::{Limit, Route, Settings, Validate};
use tokio::time::sleep;

use super::{Findings, Scenario};
use crate::harness::charts::{self, Place};
use crate::harness::flags::{count, time as duration};
use crate::harness::{Lab, Load, Outcome, Plan, Run, Schedule, tables};
use crate::report::units::time;
use crate::report::{Report, Table};

/// Long enough for the requests of a burst to overlap, so that each takes a connection of its own.
const BURST_QUERY_MS: u32 = 100;
const SECOND_BURST_AFTER: Duration = Duration::from_millis(500);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The flags of `stale`.
#[derive(clap::Args)]
pub struct Stale {
    /// Connections in the pool
    #[arg(long, default_value = "5", value_parser = count)]
    pool: u32,
    /// How long the server, or the NAT, lets a connection sit idle
    #[arg(long, default_value = "3s", value_parser = duration)]
    server_limit: Duration,
    /// How long the pool goes without a request
    #[arg(long, default_value = "5s", value_parser = duration)]
    idle: Duration,
    /// The max lifetime in the runs that have a short one
    #[arg(long, default_value = "2s", value_parser = duration)]
    lifetime: Duration,
}

impl Stale {
    /// A burst that uses every connection, the idle spell, and two more bursts.
    fn load(&self) -> Load {
        let second = self.idle + SECOND_BURST_AFTER;
        let query = Route::Slow { ms: BURST_QUERY_MS, label: None };
        let bursts = [Duration::ZERO, self.idle, second].map(|at| vec![(at, query.clone()); self.pool as usize]);
        Load::Open(Schedule::new(second + SECOND_BURST_AFTER / 2, CLIENT_TIMEOUT).with(bursts.concat()))
    }

    /// The four runs, against whatever `expose` sets up to drop their connections.
    async fn four_runs(&self, lab: &Lab, prefix: &str, expose: impl Fn(&mut Plan)) -> Result<Vec<Run>> {
        let pool = self.pool as usize;
        let bare = Settings { pool, validation: Validate::Off, keepalive: Some(Limit::OFF), ..Settings::default() };
        let (max_lifetime, validation) = (self.lifetime.into(), Validate::Probe);
        let mut runs = Vec::new();
        for (name, settings) in [
            ("before", bare.clone()),
            ("lifetime", Settings { max_lifetime, ..bare.clone() }),
            ("validation", Settings { validation, ..bare.clone() }),
            ("after", Settings { max_lifetime, validation, ..bare.clone() }),
        ] {
            let mut plan = lab.plan(&format!("{prefix}{name}"), lab.repaired(&bare, settings));
            expose(&mut plan);
            runs.push(lab.run(plan, &self.load()).await?);
        }
        Ok(runs)
    }

    /// The limit applies to our own sessions, so the server's other users are not affected.
    async fn runs_under_servers_limit(&self, lab: &Lab) -> Result<Vec<Run>> {
        let mut janitor = lab.database.pool().setting("application_name", "pgweir_lab_janitor").connect().await?;
        if janitor.execute("select from pg_settings where name = 'idle_session_timeout'", &[]).await? == 1 {
            drop(janitor);
            let limit = ("idle_session_timeout".to_owned(), self.server_limit.as_millis().to_string());
            return self.four_runs(lab, "", |plan| plan.launch.session.push(limit.clone())).await;
        }
        // PostgreSQL 13 has no such setting, and its administrators schedule a job like this one.
        let end_idle_sessions = async {
            let end = "select pg_terminate_backend(pid) from pg_stat_activity \
                       where application_name = $1 and state = 'idle' and state_change < now() - make_interval(secs => $2)";
            loop {
                janitor.execute(end, &[&lab.database.schema(), &self.server_limit.as_secs_f64()]).await?;
                sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            runs = self.four_runs(lab, "", |_| {}) => runs,
            failure = end_idle_sessions => failure,
        }
    }

    fn table(&self, runs: &[Run]) -> Table {
        tables::headline(runs)
            .row("active / idle / total / waiting, late in the idle spell", |run| {
                tables::four_gauges(&run.just_before(self.idle).gauges)
            })
            .row("alive on the server then", |run| run.just_before(self.idle).backends)
            .row("failed", failures)
            .row("closed as old", |run| run.settled().closed_lifetime)
            .row("found dead", |run| run.settled().closed_broken)
            .done()
    }

    fn figure(title: &str, runs: &[Run]) -> Figure {
        let runs: Vec<_> = runs.iter().collect();
        let believed_and_real = |run: &Run| {
            vec![
                Series::steps("in the pool", Colour::Grey, charts::gauge(run, |sample| sample.gauges.total)),
                Series::filled_steps(
                    "alive on the server",
                    Colour::Blue,
                    charts::gauge(run, |sample| sample.backends as usize),
                ),
            ]
        };
        let so_far = |run: &Run| {
            let ended = |outcome| {
                charts::gauge(run, move |sample| {
                    run.with(outcome).filter(|request| request.ended() <= sample.at).count()
                })
            };
            vec![
                Series::steps("ok", Colour::Green, ended(Outcome::Ok)),
                Series::filled_steps("failed", Colour::Red, ended(Outcome::Failed)),
            ]
        };
        Figure::new(title)
            .row(charts::row(Place::Top, "Connections", &runs, believed_and_real).counts())
            .row(charts::row(Place::Bottom, "Requests so far", &runs, so_far).counts())
    }

    fn judge(&self, report: &mut Report, runs: &[Run]) {
        let (before, protected) = (&runs[0], &runs[1..]);
        let idle = before.just_before(self.idle).gauges.idle;
        let name = format!("In {}, requests fail after the idle spell, though the pool looked healthy", before.name);
        report.check(
            name,
            failures(before) > 0 && idle == self.pool as usize,
            format!("{idle} idle, then {} failed", failures(before)),
        );
        for run in protected {
            report.check(format!("In {}, no request fails", run.name), failures(run) == 0, run.tally());
        }
    }
}

fn failures(run: &Run) -> usize {
    run.requests.len() - run.count(Outcome::Ok)
}

impl Scenario for Stale {
    fn largest_pool(&self) -> usize {
        self.pool as usize
    }

    async fn run(&self, lab: &Lab) -> Result<Findings> {
        let (pool, limit) = (self.pool, time(self.server_limit));
        let direct = self.runs_under_servers_limit(lab).await?;
        let mut behind_nat = Vec::new();
        if let Some(postgres) = lab.database.private() {
            let nat = Proxy::start(postgres.address()).await?;
            nat.forget_idle_after(self.server_limit);
            behind_nat = self.four_runs(lab, "nat-", |plan| plan.launch.url = postgres.url_via(nat.address())).await?;
        }

        let mut report = Report::new("Stale connections: dropped while they sat idle");
        let figure = Self::figure("Stale connections: the server ends idle sessions", &direct);
        report.chart("stale", "Where blue falls below grey, the pool is counting dead connections.", &figure)?;
        report.heading("The runs").text(format!(
            "A pool of {pool} serves a burst, has no request for {}, and serves two more. The server ends a \
             session that has been idle for {limit}, counted from when the pool resets each session, a moment after the burst. \
             Keepalive is off in every run, or it would hide the other two levers.",
            time(self.idle),
        ));
        report.table(tables::run_names([
            ("before", "the pool lends a connection without checking it".to_owned()),
            ("lifetime", format!("it replaces each connection at the age of {}", time(self.lifetime))),
            ("validation", "it checks each connection before lending it".to_owned()),
            ("after", "it does both".to_owned()),
        ]));
        report.table(self.table(&direct)).text(tables::HEADLINE_TERMS);
        let advice = direct[0].log.iter().filter(|(_, line)| line.contains("idle_session_timeout"));
        let first_error = direct[0].requests.iter().find_map(|request| Some((request.ended(), request.error.clone()?)));
        let lines: Vec<_> =
            advice.take(1).cloned().chain(first_error).map(|(at, line)| format!("{}: {line}", time(at))).collect();
        if !lines.is_empty() {
            report.text("What the pool and the first failure said in the before run:").code(lines.join("\n\n"));
        }
        if behind_nat.is_empty() {
            report.text("The runs behind a NAT need the lab's private server, and were left out.");
        } else {
            report.heading("Behind a NAT").text(format!(
                "The runs whose names start with nat- are the same four. The server has no limit now, but a NAT on \
                 the way forgets a connection after {limit} of silence, and resets it when it is next used."
            ));
            let figure = Self::figure("Stale connections: a NAT forgets idle flows", &behind_nat);
            report.chart(
                "stale-nat",
                "Neither end is told, so the two counts agree until a request fails.",
                &figure,
            )?;
            report.table(self.table(&behind_nat));
        }

        report.heading("Checks");
        [&direct, &behind_nat]
            .into_iter()
            .filter(|runs| !runs.is_empty())
            .for_each(|runs| self.judge(&mut report, runs));

        let [before, lifetime, validation, after] = [0, 1, 2, 3].map(|index| failures(&direct[index]));
        report.heading("What fixed it").text(format!(
            "The lever is a max lifetime below the server's limit, backed by validation on borrow. With neither, the \
             gauges showed {} idle connections while the server had {}, and {before} requests failed: a dead \
             connection is found by whoever uses it next. A lifetime of {} replaced each before the server could end \
             it ({lifetime} failed), out of any request's way, but you have to know the limit. Validation needs no \
             such knowledge ({validation} failed), but the first borrowers wait for new connections. A server's \
             goodbye is seen by a probe of the socket; a NAT sends none, so only a ping finds that. Use both ({after} \
             failed). A bigger pool only holds more dead connections, and a blind retry may run a write twice.",
            direct[0].just_before(self.idle).gauges.idle,
            direct[0].just_before(self.idle).backends,
            time(self.lifetime),
        ));
        let result = format!(
            "Of {} requests around an idle spell of {}, {before} failed before the fix and {after} after it.",
            direct[0].requests.len(),
            time(self.idle),
        );
        let cause = format!(
            "The server had ended the pool's idle connections after {limit}, and either a max lifetime of {} or a \
             check before lending keeps a dead one from a request.",
            time(self.lifetime),
        );
        let (runs, lever) = ([direct, behind_nat].concat(), "a max lifetime below the server's limit, and validation");
        Ok(Findings { report, runs, other_runs: Vec::new(), lever, result, cause })
    }
}
