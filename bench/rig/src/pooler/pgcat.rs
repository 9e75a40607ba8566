//! pgcat, in transaction mode.

use rustix::process::Signal;

use super::{Pooler, Program};
use crate::{Error, Postgres};

const PGCAT: Program =
    Program { name: "pgcat", variable: "PGWEIR_PGCAT", arguments: &["pgcat.toml"], kill: (Signal::KILL, "KILL") };

impl Pooler {
    /// Starts the pgcat that `PGWEIR_PGCAT` names, or else the installed one, with at most this many backends.
    pub fn pgcat(postgres: &Postgres, backends: usize) -> Result<Pooler, Error> {
        let pooler = Pooler::stopped(&PGCAT)?;
        let (own, server, password) = (pooler.address, postgres.address(), postgres.password());
        let configuration = format!(
            "[general]\nhost = '{}'\nport = {}\nadmin_username = 'admin'\nadmin_password = '{password}'\n\
             [pools.postgres]\npool_mode = 'transaction'\n\
             [pools.postgres.users.0]\nusername = 'postgres'\npassword = '{password}'\npool_size = {backends}\n\
             [pools.postgres.shards.0]\ndatabase = 'postgres'\nservers = [['{}', {}, 'primary']]\n",
            own.ip(),
            own.port(),
            server.ip(),
            server.port(),
        );
        pooler.sandbox.write("pgcat.toml", &configuration)?;
        pooler.resume()?;
        Ok(pooler)
    }
}
