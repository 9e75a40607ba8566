//! Pgpool-II, which gives each client a backend for as long as it stays, and parses what passes.

use rustix::process::Signal;

use super::{Pooler, Program};
use crate::{Error, Postgres};

const PGPOOL: Program = Program {
    name: "pgpool",
    variable: "PGWEIR_PGPOOL",
    arguments: &["--dont-detach", "--config-file=pgpool.conf", "--pcp-file=pcp.conf"],
    // It has a process for each client, which SIGKILL would leave behind.
    kill: (Signal::QUIT, "QUIT"),
};

/// A cancel request takes up one of these too.
const MOST_CLIENTS: usize = 16;

impl Pooler {
    /// Starts the Pgpool-II that `PGWEIR_PGPOOL` names, or else the installed one, in its default mode of streaming
    /// replication. It serves 16 clients at once.
    pub fn pgpool(postgres: &Postgres) -> Result<Pooler, Error> {
        let pooler = Pooler::stopped(&PGPOOL)?;
        let (own, server, password) = (pooler.address, postgres.address(), postgres.password());
        let folder = pooler.sandbox.folder().display();
        // Its caches are small here, since clearing the default ones takes a second at each start.
        let configuration = format!(
            "backend_clustering_mode = 'streaming_replication'\n\
             listen_addresses = '{}'\nport = {}\npcp_listen_addresses = ''\n\
             backend_hostname0 = '{}'\nbackend_port0 = {}\nbackend_weight0 = 1\n\
             backend_flag0 = 'ALWAYS_PRIMARY|DISALLOW_TO_FAILOVER'\nsr_check_period = 0\n\
             memqcache_total_size = 4MB\nmemqcache_max_num_cache = 1000\n\
             num_init_children = {MOST_CLIENTS}\npool_passwd = '{folder}/pool_passwd'\n\
             socket_dir = '{folder}'\npcp_socket_dir = '{folder}'\nwd_ipc_socket_dir = '{folder}'\n\
             logdir = '{folder}'\npid_file_name = '{folder}/pgpool.pid'\n",
            own.ip(),
            own.port(),
            server.ip(),
            server.port(),
        );
        pooler.sandbox.write("pgpool.conf", &configuration)?;
        pooler.sandbox.write("pool_passwd", &format!("postgres:TEXT{password}\n"))?;
        pooler.sandbox.write("pcp.conf", "")?;
        pooler.resume()?;
        Ok(pooler)
    }
}
