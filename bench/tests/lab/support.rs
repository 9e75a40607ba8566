//! Runs the binary in a folder of its own, and reads what it wrote.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// The binary while it runs. The folder is its working directory and its `TMPDIR`.
pub struct Running {
    child: Child,
    folder: TempDir,
}

pub struct Finished {
    pub status: Option<i32>,
    /// Standard output, then standard error.
    pub output: String,
    folder: TempDir,
}

/// Starts the binary with the words of `line`, and then `more`, which may hold spaces.
pub fn start(line: &str, more: &[&str]) -> Running {
    let folder = tempfile::tempdir().unwrap();
    // Under root, the database runs as another user, who must be able to reach its data.
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_pgweir-bench"));
    command.args(line.split_whitespace()).args(more).args(["--out", "out"]).current_dir(folder.path());
    // Were the bench to heed these, every test would fail.
    command.env("DATABASE_URL", "not a URL").env("PGSSLMODE", "nonsense").env("TMPDIR", folder.path());
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    Running { child, folder }
}

pub fn run(line: &str, more: &[&str]) -> Finished {
    start(line, more).finish()
}

impl Running {
    /// Reads standard output up to the first line with this text, and returns that line.
    pub fn read_until(&mut self, text: &str) -> String {
        let lines = BufReader::with_capacity(1, self.child.stdout.as_mut().unwrap()).lines();
        lines.map(Result::unwrap).find(|line| line.contains(text)).unwrap_or_else(|| panic!("it never said {text:?}"))
    }

    pub fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn finish(self) -> Finished {
        let output = self.child.wait_with_output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Finished { status: output.status.code(), output: text, folder: self.folder }
    }
}

impl Finished {
    pub fn file(&self, name: &str) -> String {
        let path = self.folder.path().join("out").join(name);
        fs::read_to_string(path).unwrap_or_else(|error| panic!("{name}: {error}\n{}", self.output))
    }

    pub fn summary(&self) -> Value {
        serde_json::from_str(&self.file("summary.json")).unwrap()
    }

    /// The names of the checks with this verdict.
    pub fn checks(&self, verdict: &str) -> Vec<String> {
        let summary = self.summary();
        let checks = summary["checks"].as_array().unwrap().iter().filter(|check| check["verdict"] == verdict);
        checks.map(|check| check["name"].as_str().unwrap().to_owned()).collect()
    }

    /// What is in its folder besides its results.
    pub fn litter(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| !path.ends_with("out")).collect()
    }

    #[track_caller]
    pub fn assert_ended(&self, status: i32, saying: &str) {
        assert_eq!(self.status, Some(status), "{}", self.output);
        assert!(self.output.contains(saying), "{saying:?} is not in:\n{}", self.output);
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
