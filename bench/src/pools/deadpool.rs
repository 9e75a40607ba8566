//! The ways in which deadpool is set up. The fault matrix and the speed comparison both take theirs from here.

use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::{Manager, ManagerConfig, Pool, RecyclingMethod, Runtime};
use tokio_postgres::NoTls;
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setup {
    Default,
    /// It resets the session between borrowers.
    Clean,
    /// The same, with 5 s to wait or connect and 250 ms to recycle.
    Safest,
    /// The defaults, with this limit on the wait.
    Tuned(Duration),
}

impl Setup {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Default => "deadpool",
            Self::Clean => "deadpool Clean",
            Self::Safest => "deadpool safest",
            Self::Tuned(_) => "deadpool tuned",
        }
    }

    pub fn pool(self, url: &str, size: usize, tls: Option<MakeRustlsConnect>) -> Result<Pool> {
        let mut config = ManagerConfig::default();
        if matches!(self, Self::Clean | Self::Safest) {
            config.recycling_method = RecyclingMethod::Clean;
        }
        let manager = match tls {
            Some(tls) => Manager::from_config(url.parse()?, tls, config),
            None => Manager::from_config(url.parse()?, NoTls, config),
        };
        let builder = Pool::builder(manager).max_size(size).runtime(Runtime::Tokio1);
        let [long, short] = [5_000, 250].map(|millis| Some(Duration::from_millis(millis)));
        let builder = match self {
            Self::Default | Self::Clean => builder,
            Self::Safest => builder.wait_timeout(long).create_timeout(long).recycle_timeout(short),
            Self::Tuned(wait) => builder.wait_timeout(Some(wait)),
        };
        Ok(builder.build()?)
    }
}
