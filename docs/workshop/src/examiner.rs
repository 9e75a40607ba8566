//! Runs each test in a process of its own.
//!
//! Half-written code may deadlock, or panic in `Drop` while it is already panicking, which aborts the program.
//! In a process of its own, that fails one test with an explanation and leaves the others to run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, panic, thread};

use anyhow::{Context, Result};
use pgweir_rig::{Postgres, Proxy};

use crate::scene::Scene;
use crate::wire::Target;
use crate::{POOL, Step, Subject, WIRE, traffic};

const TEST: &str = "PGWEIR_WORKSHOP_TEST";
const ADDRESS: &str = "PGWEIR_WORKSHOP_ADDRESS";
const PASSWORD: &str = "PGWEIR_WORKSHOP_PASSWORD";

/// Stands on stderr before the explanation and before the traffic, to set them apart from what `dbg!` has written.
const SEPARATOR: &str = "\0\u{1e}\0";

/// Every wait in a test has a shorter limit, so only a thread that is blocked gets this far.
const BLOCKED_AFTER: Duration = Duration::from_secs(30);

/// The database that asks for a password in the clear, where all others use SCRAM.
pub(crate) const CLEARTEXT_DATABASE: &str = "template1";

/// What this process's test has left for its explanation, since a panic cannot reach the test's own variables.
static NETWORK: Mutex<Option<Arc<Proxy>>> = Mutex::new(None);
static SUSPECT: Mutex<String> = Mutex::new(String::new());
const UNPOISONED: &str = "nothing panics under this lock";

/// Starts a server that has what the tests need.
pub fn start_server() -> Result<Postgres> {
    let cleartext = format!("host {CLEARTEXT_DATABASE} all 127.0.0.1/32 password");
    Ok(Postgres::builder().setting("max_connections", 300).hba(&cleartext).start()?)
}

/// Tests the subject of a program that calls [`take_test_if_asked`].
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
    /// What is wrong with the subject, or `None` if the test passed.
    pub fault: Option<String>,
    /// The last messages on the wire, if a test of the wire track failed.
    pub traffic: String,
    /// What the subject printed meanwhile.
    pub printed: String,
}

impl<'server> Examiner<'server> {
    /// The server is from [`start_server`], and the arguments choose the program's subject.
    pub fn new(server: &'server Postgres, program: PathBuf, arguments: Vec<OsString>) -> Self {
        Self { server, program, arguments }
    }

    /// Runs a step's tests side by side.
    pub fn examine(&self, step: &Step) -> Result<Vec<Outcome>> {
        thread::scope(|scope| {
            let running = Vec::from_iter(step.tests.iter().map(|test| scope.spawn(|| self.run(test.name))));
            running.into_iter().map(|test| test.join().expect("running a program does not panic")).collect()
        })
    }

    /// Runs the test whose function has this name.
    pub fn run(&self, test: &str) -> Result<Outcome> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env(TEST, test);
        command.env(ADDRESS, self.server.address().to_string()).env(PASSWORD, self.server.password());
        let output = command.output().with_context(|| format!("cannot run {}", self.program.display()))?;

        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let mut parts = stderr.split(SEPARATOR).map(str::to_owned);
        let printed = format!("{stdout}{}", parts.next().unwrap_or_default());
        let crash = (!output.status.success()).then(|| format!("The test's process crashed ({}).", output.status));
        let (fault, traffic) = (parts.next().or(crash), parts.next().unwrap_or_default());
        Ok(Outcome { name: test.replace('_', " "), fault, traffic, printed })
    }
}

/// If an [`Examiner`] started this process, runs the one test that it asked for, and exits.
pub fn take_test_if_asked(subject: Subject) -> Result<()> {
    let Ok(name) = env::var(TEST) else { return Ok(()) };
    let found = [&POOL, &WIRE].into_iter().find_map(|track| {
        Some((track, track.steps.iter().flat_map(|step| step.tests).find(|test| test.name == name)?))
    });
    let (track, test) = found.context("no such test")?;
    let suspect = || SUSPECT.lock().expect(UNPOISONED).clone();

    // The first panic in any task ends the process, before unwinding can poison a lock and hide the cause.
    panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        match panic.location().filter(|location| !location.file().contains("workshop/src/")) {
            Some(location) => match message.strip_prefix("not yet implemented: ") {
                Some(task) => fail(&format!("There is a todo!() to fill in at {location}: {task}.")),
                None => fail(&format!("The {} panicked at {location}: {message}\n{}", track.noun, suspect())),
            },
            None => fail(message),
        }
    }));
    thread::spawn(move || {
        thread::sleep(BLOCKED_AFTER);
        fail(&format!("The {} blocked its thread. {}\n{}", track.noun, track.why_blocked, suspect()));
    });

    // On one thread, a task runs only when the test awaits, so a test can stop the subject at an exact point.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let target = Target::superuser(env::var(ADDRESS)?.parse()?, &env::var(PASSWORD)?);
    let scene = runtime.block_on(Scene::new(subject, target))?;
    runtime.block_on((test.run)(scene));
    process::exit(0)
}

/// Adds this to the explanation if the subject panics or blocks, since the test then has no chance to explain.
pub(crate) fn suspect(fault: &str) {
    fault.clone_into(&mut SUSPECT.lock().expect(UNPOISONED));
}

/// Records this proxy's traffic, and shows the end of it if the test fails.
pub(crate) fn listen_to(network: &Arc<Proxy>) {
    network.record();
    *NETWORK.lock().expect(UNPOISONED) = Some(network.clone());
}

fn fail(explanation: &str) -> ! {
    // The lock is never released, so a second thread that fails adds nothing.
    let _only_this_thread = std::io::stderr().lock();
    let recording = NETWORK.lock().expect(UNPOISONED).as_ref().map(|network| network.recording());
    let traffic = traffic::last_messages(&recording.unwrap_or_default());
    eprint!("{SEPARATOR}{}{SEPARATOR}{traffic}", explanation.trim());
    process::exit(1)
}
