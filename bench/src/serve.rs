//! `serve`: the server and a database, to try by hand.

use anyhow::Result;
use pgweir_server::{Addresses, Settings};

use crate::database::{Database, DatabaseOptions};
use crate::live::Live;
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
        let server = Live::start(database.pool(), self.settings, &[]).await?;
        let Addresses { public, admin } = server.addresses();
        say(format!(
            "Serving on http://{public} with the live page on http://{admin}

Open the live page, start a fault, and look for the lever that cures it.

Or try these in another terminal, with the page open:
  curl http://{public}/fast
  curl 'http://{public}/slow?ms=4000&label=mine'
  curl 'http://{public}/buggy/job?items=0'      # leaks one connection
  curl http://{admin}/gauges
  curl http://{admin}/holders
  curl http://{admin}/metrics

Ctrl-C stops the server and removes its data."
        ));
        server.run_until(stop).await;
        Ok(())
    }
}
