//! The loads, each with the cause that it was built to have. The labels are model-labelled.

mod drawn;
mod incidents;
mod lookalikes;
mod misleading;
mod quiet;
mod supply;
mod web;

use std::ops::Range;

use anyhow::Result;
use futures_util::future::BoxFuture;
use pgweir::{Cause, Pool};

pub(super) use drawn::{Drawn, FAULTS};

use super::scene::Scene;

pub(super) struct Case {
    pub name: String,
    /// What happens, and so why the label is right.
    pub story: String,
    pub cause: Cause,
    /// A second cause that must be named as well.
    pub also: Option<Cause>,
    /// Words that the evidence must have.
    pub cites: &'static [&'static str],
    /// The seconds between which the trouble is under way.
    pub window: Range<f64>,
    /// It harms the whole server, and so cannot share one.
    pub needs_own_server: bool,
    pub seed: u64,
    /// Starts the traffic, and returns the pool to watch.
    pub start: Box<dyn Fn(Scene) -> BoxFuture<'static, Result<Pool>>>,
}

impl Case {
    fn new<F>(name: &str, cause: Cause, window: Range<f64>, story: &str, start: impl Fn(Scene) -> F + 'static) -> Self
    where
        F: Future<Output = Result<Pool>> + Send + 'static,
    {
        let (name, story) = (name.replace('_', "-"), story.to_owned());
        let start = Box::new(move |scene| Box::pin(start(scene)) as _);
        Self { name, story, cause, also: None, cites: &[], window, needs_own_server: false, seed: 1, start }
    }

    fn and_also(self, cause: Cause) -> Self {
        Self { also: Some(cause), ..self }
    }

    fn citing(self, cites: &'static [&'static str]) -> Self {
        Self { cites, ..self }
    }

    fn on_its_own_server(self) -> Self {
        Self { needs_own_server: true, ..self }
    }
}

/// A case that is named after the function that starts it.
macro_rules! case {
    ($start:ident, $cause:ident, $window:expr, $story:literal) => {
        Case::new(stringify!($start), pgweir::Cause::$cause, $window, $story, $start)
    };
}
use case;

/// The fixed cases, and `each` drawn ones for every fault and for none.
pub(super) fn all(each: u32, seed: u64) -> Vec<Case> {
    let mut seeds = fastrand::Rng::with_seed(seed);
    let causes = (0..each).flat_map(|_| FAULTS.into_iter().chain([Cause::Healthy]));
    let drawn = causes.map(|cause| Drawn::new(cause, seeds.u32(..).into()).into_case());
    [incidents::all(), supply::all(), quiet::all(), lookalikes::all(), misleading::all(), web::all()]
        .into_iter()
        .flatten()
        .chain(drawn)
        .collect()
}
