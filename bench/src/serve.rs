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
        let server = Server::start(database.pool(), self.settings).await?;
        let Addresses { public, admin } = server.addresses();
        say(format!(
            "{}

Open the live page, and press its buttons to starve the pool, leak it and put it back.

Or try these in another terminal, with the page open:
  curl http://{public}/fast
  curl 'http://{public}/slow?ms=4000&label=mine'
  curl 'http://{public}/buggy/job?items=0'      # leaks one connection
  curl http://{admin}/gauges
  curl http://{admin}/holders
  curl http://{admin}/metrics

Ctrl-C stops the server and removes its data.",
            server.addresses(),
        ));
        server.run_until(stop).await;
        Ok(())
    }
}
