//! A temporary folder and the one server that runs in it.
//!
//! Neither outlives its owner. A watchdog process waits on a pipe that only the owner holds, so the clean-up is
//! the same whether the owner drops the sandbox, exits without dropping it, or is killed.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::Error;

const START_LIMIT: Duration = Duration::from_secs(60);
const LOG: &str = "server.log";

/// Arguments: the folder, the server's pid file, and the signal that stops it at once. A server removes its pid
/// file as its last act. The removal is tried twice because an `initdb` may still be writing the first time.
const WATCHDOG: &str = r#"
trap '' INT HUP TERM
read -r _
if read -r pid < "$2" && kill -s "$3" "$pid"; then
    tries=0
    while [ -e "$2" ] && [ $((tries += 1)) -le 500 ]; do sleep 0.02; done
fi
rm -rf "$1" || { sleep 2; rm -rf "$1"; }
"#;

#[derive(Debug)]
pub(crate) struct Sandbox {
    folder: PathBuf,
    /// The user and group to run as. PostgreSQL and PgBouncer both refuse to run as root.
    account: Option<(u32, u32)>,
    watchdog: Child,
    server: Mutex<Option<Child>>,
}

impl Sandbox {
    /// `pid_file` is relative to the folder, and `kill_signal` is a name such as `QUIT`.
    pub(crate) fn new(pid_file: &str, kill_signal: &str) -> Result<Sandbox, Error> {
        let account = if geteuid().is_root() { Some((id_of_nobody("-u")?, id_of_nobody("-g")?)) } else { None };
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("pgweir-").permissions(private).tempdir()?;
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, "pgweir-watchdog"]).arg(folder.path());
        watchdog.arg(folder.path().join(pid_file)).arg(kill_signal);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let watchdog = spawn(&mut watchdog)?;
        let sandbox = Sandbox { folder: folder.keep(), account, watchdog, server: Mutex::new(None) };
        sandbox.hand_over(&sandbox.folder)?;
        Ok(sandbox)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes a file that only the server's account can read.
    pub(crate) fn write(&self, name: &str, contents: &str) -> Result<PathBuf, Error> {
        let path = self.folder.join(name);
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(contents.as_bytes())?;
        self.hand_over(&path)?;
        Ok(path)
    }

    /// A command that runs in the folder as the server's account, unaffected by the caller's `PG*` variables.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        // A group of its own keeps Ctrl-C away, so that the owner decides when the server stops.
        command.current_dir(&self.folder).env("LC_ALL", "C").stdin(Stdio::null()).process_group(0);
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }

    /// Starts the server, unless it is running, and waits until `is_ready` says so.
    pub(crate) fn launch(&self, command: &mut Command, is_ready: impl Fn() -> bool) -> Result<(), Error> {
        let mut slot = self.server();
        if slot.is_some() {
            return Ok(());
        }
        let log = File::options().append(true).create(true).open(self.folder.join(LOG))?;
        let mut server = spawn(command.stdout(log.try_clone()?).stderr(log))?;
        let deadline = Instant::now() + START_LIMIT;
        while !is_ready() {
            if server.try_wait()?.is_some() || Instant::now() > deadline {
                server.kill()?;
                server.wait()?;
                return Err(Error::Failed { program: name_of(command), output: self.log() });
            }
            thread::sleep(Duration::from_millis(2));
        }
        *slot = Some(server);
        Ok(())
    }

    /// Signals the server, if it is running, and waits for it to exit.
    pub(crate) fn halt(&self, signal: Signal) -> Result<(), Error> {
        if let Some(mut server) = self.server().take() {
            kill_process(Pid::from_child(&server), signal).map_err(std::io::Error::from)?;
            server.wait()?;
        }
        Ok(())
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.server().as_ref().map(Child::id)
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(LOG)).unwrap_or_default()).into_owned()
    }

    fn server(&self) -> MutexGuard<'_, Option<Child>> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hand_over(&self, path: &Path) -> std::io::Result<()> {
        self.account.map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the watchdog's pipe first, which is its cue.
        let _ = self.watchdog.wait();
        if let Some(mut server) = self.server().take() {
            let _ = server.kill();
            let _ = server.wait();
        }
        // A Ctrl-C in the watchdog's first moments ends it before it can ignore one.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// A free loopback port below the range that the kernel hands out, so that no outgoing connection takes it while
/// its server is stopped.
pub(crate) fn free_address() -> Result<SocketAddr, Error> {
    let candidates: Vec<SocketAddr> =
        (0..100).map(|_| (Ipv4Addr::LOCALHOST, fastrand::u16(10_000..32_000)).into()).collect();
    Ok(TcpListener::bind(&candidates[..])?.local_addr()?)
}

/// Runs a command to its end and returns what it printed, without the last line break.
pub(crate) fn output_of(command: &mut Command) -> Result<String, Error> {
    let output = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?.wait_with_output()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(Error::Failed { program: name_of(command), output: text(&output.stderr) })
    }
}

fn spawn(command: &mut Command) -> Result<Child, Error> {
    command.spawn().map_err(|cause| Error::Spawn { program: name_of(command), cause })
}

fn name_of(command: &Command) -> String {
    command.get_program().to_string_lossy().into_owned()
}

fn id_of_nobody(flag: &str) -> Result<u32, Error> {
    let output = output_of(Command::new("id").args([flag, "nobody"]))?;
    output.parse().map_err(|_| Error::Failed { program: "id".to_owned(), output })
}
