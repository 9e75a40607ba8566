//! The pools that the faults are tried on, and how each is set up.

use std::rc::Rc;

use super::POOL_SIZE;
use crate::pools::Subject;
#[cfg(feature = "peers")]
use crate::pools::deadpool::Setup;

/// A kind of pool, with its settings.
#[derive(Clone, Copy)]
pub struct Contender {
    /// Its column in the matrix.
    pub name: &'static str,
    /// How it is set up, apart from its size.
    pub settings: &'static str,
    /// Makes a pool of the given size for a URL, without connecting.
    pub open: fn(&str, usize) -> anyhow::Result<Rc<dyn Subject>>,
}

impl Contender {
    pub(super) fn open(&self, url: &str) -> anyhow::Result<Rc<dyn Subject>> {
        (self.open)(url, POOL_SIZE)
    }
}

/// pgweir, as it comes.
pub const PGWEIR: Contender = Contender {
    name: "pgweir",
    settings: "defaults",
    open: |url, size| Ok(Rc::new(pgweir::Pool::builder(url).ignore_environment().max_size(size).build()?)),
};

#[cfg(feature = "peers")]
pub(super) const PEERS: [Contender; 4] = [
    Contender {
        name: Setup::Default.name(),
        settings: "defaults",
        open: |url, size| Ok(Rc::new(Setup::Default.pool(url, size, None)?)),
    },
    Contender {
        name: Setup::Safest.name(),
        settings: "RecyclingMethod::Clean, with timeouts of 5 s to wait or connect and 250 ms to recycle",
        open: |url, size| Ok(Rc::new(Setup::Safest.pool(url, size, None)?)),
    },
    Contender {
        name: "bb8",
        settings: "defaults",
        open: |url, size| {
            let manager = bb8_postgres::PostgresConnectionManager::new(url.parse()?, tokio_postgres::NoTls);
            Ok(Rc::new(bb8::Pool::builder().max_size(size.try_into()?).build_unchecked(manager)))
        },
    },
    Contender {
        name: "sqlx",
        settings: "defaults",
        open: |url, size| {
            Ok(Rc::new(sqlx::postgres::PgPoolOptions::new().max_connections(size.try_into()?).connect_lazy(url)?))
        },
    },
];
