//! Runs each test in a process of its own.
//!
//! A half-written pool may deadlock, or panic in `Drop` while it is already panicking, which aborts the program.
//! In a process of its own, that fails one test with an explanation and leaves the others to run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, panic, thread};

use anyhow::{Context, Result};
use pgweir_rig::Postgres;

use crate::Subject;
use crate::steps::{STEPS, Scene, Step, Test};

const TEST: &str = "PGWEIR_WORKSHOP_TEST";
const URL: &str = "PGWEIR_WORKSHOP_URL";
const ADDRESS: &str = "PGWEIR_WORKSHOP_ADDRESS";

/// Separates the explanation from whatever the pool has written to stderr with `dbg!`.
const FAULT_FOLLOWS: char = '\0';

/// Every wait in a test has a shorter limit, so only a thread that is blocked gets this far.
const BLOCKED_AFTER: Duration = Duration::from_secs(20);

/// Tests the pool in a program that calls [`Options::run`](crate::Options::run).
pub struct Examiner<'server> {
    server: &'server Postgres,
    program: PathBuf,
    arguments: Vec<OsString>,
}

/// How one test came out.
#[derive(Debug)]
pub struct Outcome {
    /// The test's name, as a sentence.
    pub name: String,
    /// What is wrong with the pool, or `None` if the test passed.
    pub fault: Option<String>,
    /// What the pool printed meanwhile.
    pub printed: String,
}

impl<'server> Examiner<'server> {
    /// The arguments choose the program's pool.
    pub fn new(server: &'server Postgres, program: PathBuf, arguments: Vec<OsString>) -> Self {
        Self { server, program, arguments }
    }

    /// Runs a step's tests side by side.
    pub fn examine(&self, step: &Step) -> Result<Vec<Outcome>> {
        thread::scope(|scope| {
            let running = Vec::from_iter(step.tests.iter().map(|test| scope.spawn(|| self.run(test))));
            running.into_iter().map(|test| test.join().expect("running a program does not panic")).collect()
        })
    }

    fn run(&self, test: &Test) -> Result<Outcome> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env(TEST, test.name);
        command.env(URL, self.server.url()).env(ADDRESS, self.server.address().to_string());
        let output = command.output().with_context(|| format!("cannot run {}", self.program.display()))?;

        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let (stderr, fault) = match stderr.split_once(FAULT_FOLLOWS) {
            Some((before, explanation)) => (before, Some(explanation.trim().to_owned())),
            None if output.status.success() => (&*stderr, None),
            None => (&*stderr, Some(format!("The test's process crashed ({}).", output.status))),
        };
        Ok(Outcome { name: test.name.replace('_', " "), fault, printed: format!("{stdout}{stderr}") })
    }
}

/// If an [`Examiner`] started this process, runs the one test that it asked for, and exits.
pub(crate) fn take_test_if_asked(subject: Subject) -> Result<()> {
    let Ok(name) = env::var(TEST) else { return Ok(()) };
    let test = STEPS.iter().flat_map(|step| step.tests).find(|test| test.name == name).context("no such test")?;

    // The first panic in any task ends the process, before unwinding can poison a lock and hide the cause.
    panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        match panic.location().filter(|location| !location.file().contains("workshop/src/")) {
            Some(location) => match message.strip_prefix("not yet implemented: ") {
                Some(task) => fail(&format!("There is a todo!() to fill in at {location}: {task}.")),
                None => fail(&format!("The pool panicked at {location}: {message}")),
            },
            None => fail(message),
        }
    }));
    thread::spawn(|| {
        thread::sleep(BLOCKED_AFTER);
        fail(
            "The pool blocked its thread. Most likely it locked its mutex while it already held it. Look for a call \
             of another method, or a drop of a lease or guard, while a MutexGuard is alive. A loop that never awaits \
             has the same effect.",
        );
    });

    // On one thread, a task runs only when the test awaits, so a test can stop the pool at an exact point.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let scene = runtime.block_on(Scene::new(subject, &env::var(URL)?, env::var(ADDRESS)?.parse()?))?;
    runtime.block_on((test.run)(scene));
    process::exit(0)
}

fn fail(explanation: &str) -> ! {
    // The lock is never released, so a second thread that fails adds nothing.
    let _only_this_thread = std::io::stderr().lock();
    eprintln!("{FAULT_FOLLOWS}{explanation}");
    process::exit(1)
}
