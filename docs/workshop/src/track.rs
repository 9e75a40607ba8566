//! What the two tracks have in common: numbered steps, each with a goal, a page, hints and tests.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;

use crate::scene::Scene;

/// One thing that the learner writes, step by step.
pub struct Track {
    /// What that is: "pool" or "connection". The learner's file has this name.
    pub noun: &'static str,
    /// The flag that chooses this track, with a space after it, if it needs one.
    pub flag: &'static str,
    /// The folder of its pages, in `docs/workshop`.
    pub pages: &'static str,
    /// The page to read after the last step, in `docs/workshop`.
    pub lab_page: &'static str,
    /// Its steps, in order.
    pub steps: &'static [Step],
    pub(crate) hints: &'static str,
    /// The likely cause, if the learner's code blocks its thread.
    pub(crate) why_blocked: &'static str,
}

/// One step of a track.
pub struct Step {
    /// Its number, with a letter if it is half of a step, as in "3a".
    pub id: &'static str,
    /// Its name.
    pub title: &'static str,
    /// What the learner's code does once the step is finished.
    pub goal: &'static str,
    /// Its file among the track's pages.
    pub page: &'static str,
    pub(crate) tests: &'static [Test],
}

/// A test fails by panicking with an explanation.
pub(crate) struct Test {
    pub name: &'static str,
    pub run: fn(Scene) -> LocalBoxFuture<'static, ()>,
}

/// Lists the `async fn`s that are a step's tests.
macro_rules! tests {
    ($($name:ident),+ $(,)?) => {
        pub(super) const TESTS: &[$crate::track::Test] =
            &[$($crate::track::Test { name: stringify!($name), run: |scene| Box::pin($name(scene)) }),+];
    };
}
pub(crate) use tests;

impl Track {
    /// The places in [`steps`](Self::steps) that a name stands for. "3" stands for both "3a" and "3b".
    pub fn find(&self, name: &str) -> Result<RangeInclusive<usize>> {
        let wanted = name.trim().to_lowercase();
        let is_meant = |step: &Step| step.id == wanted || step.id.trim_end_matches(char::is_alphabetic) == wanted;
        let ends = self.steps.iter().position(is_meant).zip(self.steps.iter().rposition(is_meant));
        ends.map(|(first, last)| first..=last).with_context(|| {
            let ids = Vec::from_iter(self.steps.iter().map(|step| step.id));
            format!("there is no step {name:?}; the {}'s steps are {}", self.noun, ids.join(", "))
        })
    }

    /// The learner's file, from the repository's top folder.
    pub fn file(&self) -> String {
        format!("docs/workshop/yours/{}.rs", self.noun)
    }

    /// The command that runs this track with these flags.
    pub fn command(&self, flags: &str) -> String {
        match format!("{}{flags}", self.flag).trim() {
            "" => "make workshop".to_owned(),
            several if several.contains(' ') => format!("make workshop ARGS=\"{several}\""),
            one => format!("make workshop ARGS={one}"),
        }
    }
}
