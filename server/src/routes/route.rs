//! The requests that the server understands, to and from their URLs.

use std::fmt;

use serde::Deserialize;

use crate::reply::Failure;

const ROUTES: &str =
    "/ping, /fast, /slow?ms=&label=, /work, /job?items=, /employees?count=&ms=, /order?ms= and /checkout?ms=";
const MOST_MILLIS: u32 = 600_000;
const MOST_ROWS: u32 = 10_000;
const LONGEST_LABEL: u32 = 200;

/// A request. `Display` gives its path and query.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Route {
    /// Needs a worker but no connection.
    Ping,
    /// One quick query.
    Fast,
    /// A query that takes `ms`. The label is how it appears among the holders.
    Slow { ms: u32, label: Option<String> },
    /// The statements that the server was given.
    Work,
    /// Shares a budget among `items`, which fails for zero.
    Job { items: u32 },
    /// Reads `count` rows, and spends `ms` on each in another service.
    Employees { count: u32, ms: u32 },
    /// Spends `ms` on pricing an order, then records it.
    Order { ms: u32 },
    /// Runs the statements that the server was given in a transaction, and spends `ms` in another service.
    Checkout { ms: u32 },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    ms: Option<u32>,
    label: Option<String>,
    items: Option<u32>,
    count: Option<u32>,
}

impl Route {
    /// The path without its slash.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ping => "ping",
            Self::Fast => "fast",
            Self::Slow { .. } => "slow",
            Self::Work => "work",
            Self::Job { .. } => "job",
            Self::Employees { .. } => "employees",
            Self::Order { .. } => "order",
            Self::Checkout { .. } => "checkout",
        }
    }

    pub(crate) fn parse(path: &str, query: &str) -> Result<Self, Failure> {
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        let Parameters { ms, label, items, count } = serde_path_to_error::deserialize(pairs)?;
        let ms = |default| at_most("ms", ms.unwrap_or(default), MOST_MILLIS);
        at_most("the length of label", label.as_ref().map_or(0, |label| label.chars().count() as u32), LONGEST_LABEL)?;
        Ok(match path.trim_end_matches('/') {
            "/ping" => Self::Ping,
            "/fast" => Self::Fast,
            "/slow" => Self::Slow { ms: ms(1_000)?, label },
            "/work" => Self::Work,
            "/job" => Self::Job { items: items.unwrap_or(4) },
            "/employees" => Self::Employees { count: at_most("count", count.unwrap_or(100), MOST_ROWS)?, ms: ms(25)? },
            "/order" => Self::Order { ms: ms(100)? },
            "/checkout" => Self::Checkout { ms: ms(100)? },
            _ => return Err(Failure::NotFound(ROUTES)),
        })
    }
}

fn at_most(name: &'static str, value: u32, most: u32) -> Result<u32, Failure> {
    if value <= most { Ok(value) } else { Err(Failure::TooLarge { name, most }) }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "/{}", self.name())?;
        match self {
            Self::Ping | Self::Fast | Self::Work => Ok(()),
            Self::Slow { ms, label: None } | Self::Order { ms } | Self::Checkout { ms } => {
                write!(formatter, "?ms={ms}")
            }
            Self::Slow { ms, label: Some(label) } => {
                write!(
                    formatter,
                    "?ms={ms}&label={}",
                    String::from_iter(form_urlencoded::byte_serialize(label.as_bytes()))
                )
            }
            Self::Job { items } => write!(formatter, "?items={items}"),
            Self::Employees { count, ms } => write!(formatter, "?count={count}&ms={ms}"),
        }
    }
}
