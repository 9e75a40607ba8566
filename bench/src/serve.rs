//! `serve`: the server and a database, to try by hand.

use anyhow::Result;
use pgweir_server::{Addresses, Server, Settings};

use crate::database::{Database, DatabaseOptions};
use crate::progress::say;

/// The flags of `serve`.
#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    database: DatabaseOptions,
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    /// Serves until `stop` completes, and lets the requests in flight finish.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        pgweir_server::log_to_stderr();
        let database = Database::with_room_for(self.settings.pool, &self.database).await?;
        let pool = self.settings.pool;
        let server = Server::start(database.pool(), self.settings).await?;
        let Addresses { public, admin } = server.addresses();
        say(format!(
            "{}

Try these in another terminal, with the live page open:
  curl http://{public}/fast
  curl http://{admin}/gauges
  curl http://{admin}/holders
  curl http://{admin}/metrics

Starve the pool with slow queries:
  for i in $(seq {crowd}); do curl -s 'http://{public}/slow?ms=4000' & done; wait
Hold connections across other work (the fix is the same URL without /buggy):
  for i in $(seq {crowd}); do curl -so /dev/null http://{public}/buggy/employees & done; wait
Deadlock on a nested acquire:
  for i in $(seq {crowd}); do curl -s http://{public}/buggy/order & done; wait
Leak one connection, for good:
  curl 'http://{public}/buggy/job?items=0'

Ctrl-C stops the server and removes its data.",
            server.addresses(),
            crowd = 3 * pool,
        ));
        server.run_until(stop).await;
        Ok(())
    }
}
