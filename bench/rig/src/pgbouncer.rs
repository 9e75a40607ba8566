//! A private PgBouncer in transaction mode, in front of a [`Postgres`].

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::{env, iter};

use crate::sandbox::{Sandbox, free_address, output_of};
use crate::{Error, Postgres};

const PID_FILE: &str = "pgbouncer.pid";

/// A running PgBouncer, stopped and removed as a [`Postgres`] is. Reach it with [`Postgres::url_via`].
#[derive(Debug)]
pub struct PgBouncer {
    sandbox: Sandbox,
    address: SocketAddr,
}

impl PgBouncer {
    /// Starts the program that `PGWEIR_PGBOUNCER` names, or else the installed one. `settings` are added to its
    /// `[pgbouncer]` section.
    pub fn start(postgres: &Postgres, settings: &[(&str, &str)]) -> Result<PgBouncer, Error> {
        let sandbox = Sandbox::new(PID_FILE, "TERM")?;
        let (address, server) = (free_address()?, postgres.address());
        sandbox.write("users.txt", &format!("\"postgres\" \"{}\"\n", postgres.password()))?;
        let mut configuration = format!(
            "[databases]\npostgres = host={} port={}\n\
             [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\npidfile = {PID_FILE}\n\
             auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = transaction\n",
            server.ip(),
            server.port(),
            address.ip(),
            address.port(),
        );
        configuration.extend(settings.iter().map(|(name, value)| format!("{name} = {value}\n")));
        let file = sandbox.write("pgbouncer.ini", &configuration)?;
        sandbox.launch(sandbox.command(program()).arg(file), || TcpStream::connect(address).is_ok())?;
        Ok(PgBouncer { sandbox, address })
    }

    /// The major and minor version of the program that [`start`](Self::start) runs. Settings differ between them.
    pub fn version() -> Result<(u32, u32), Error> {
        let output = output_of(std::process::Command::new(program()).arg("--version"))?;
        let mut numbers = output.split([' ', '.', '\n']).filter_map(|word| word.parse().ok());
        let version = numbers.next().zip(numbers.next());
        version.ok_or(Error::Failed { program: "pgbouncer --version".to_owned(), output })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        // From version 1.23, SIGTERM waits for the clients to leave.
        let _ = self.sandbox.halt(rustix::process::Signal::KILL);
        let _ = std::fs::remove_file(self.sandbox.folder().join(PID_FILE));
    }
}

/// Debian installs it in `/usr/sbin`, which is on root's PATH only.
fn program() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).chain(iter::once("/usr/sbin".into())).map(|dir| dir.join("pgbouncer"));
    let chosen = env::var_os("PGWEIR_PGBOUNCER").map(PathBuf::from);
    chosen.or_else(|| candidates.find(|program| program.is_file())).unwrap_or_else(|| "pgbouncer".into())
}
