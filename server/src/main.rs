//! The `pgweir-server` binary: serves until Ctrl-C or SIGTERM, then finishes the requests in flight.

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use pgweir_server::{Options, Server};

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    pgweir_server::log_to_stderr();
    if let Err(error) = serve(options).await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn serve(options: Options) -> Result<(), Box<dyn Error>> {
    let server = Server::start(pgweir::Pool::builder(&options.database_url), options.settings).await?;
    let signalled = pgweir_server::signalled()?;
    println!("{}", server.addresses());
    server.run_until(signalled).await;
    Ok(())
}
