//! What is remembered about each host between connects, and the order in which to try them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::pg::config::Target;
use crate::pg::driver::Peer;
use crate::pg::reuse::Presets;
use crate::pg::reuse::survey::{ServerMode, Survey};

/// A host that leaves a connect unanswered for this long goes to the back, so that a dead primary
/// costs one `connect_timeout` and not one for each connect.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(900);
const SHUNNED_FOR: Duration = Duration::from_secs(40);
const SURVEY_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
struct Memory {
    silent_since: Option<Instant>,
    survey: Option<(Arc<Survey>, Instant)>,
    /// What a pooler had set up when we first met it.
    pooler_settings: Option<Presets>,
}

/// Hosts are named by their place in the connection string.
pub(super) struct Hosts(Mutex<Vec<Memory>>);

impl Hosts {
    pub fn new(count: usize) -> Self {
        Self(Mutex::new(vec![Memory::default(); count]))
    }

    pub fn order(&self, shuffle: bool) -> Vec<usize> {
        let hosts = self.0.lock();
        let mut order: Vec<_> = (0..hosts.len()).collect();
        if shuffle {
            fastrand::shuffle(&mut order);
        }
        let is_shunned = |since: Instant| (SUSPICIOUS_SILENCE..SHUNNED_FOR).contains(&since.elapsed());
        order.sort_by_cached_key(|index| hosts[*index].silent_since.is_some_and(is_shunned));
        order
    }

    pub fn calling(&self, index: usize) {
        let silent_since = &mut self.0.lock()[index].silent_since;
        *silent_since = silent_since.filter(|since| since.elapsed() < SHUNNED_FOR).or(Some(Instant::now()));
    }

    /// After a refusal, whatever answers at that address next may be another server.
    pub fn answered(&self, index: usize, accepted: bool) {
        let memory = &mut self.0.lock()[index];
        memory.silent_since = None;
        memory.survey.take_if(|_| !accepted);
    }

    pub fn survey(&self, index: usize) -> Option<Arc<Survey>> {
        let (survey, taken) = self.0.lock()[index].survey.clone()?;
        (taken.elapsed() < SURVEY_KEPT_FOR).then_some(survey)
    }

    /// A pooler's backends outlive our connections. Later on they may hold settings that our own
    /// borrowers left, so only the first survey is believed about what the pooler itself sets.
    pub fn surveyed(&self, index: usize, mut survey: Survey) -> Arc<Survey> {
        let memory = &mut self.0.lock()[index];
        if survey.peer == Peer::Pooler {
            survey.presets = memory.pooler_settings.get_or_insert(survey.presets).clone();
        }
        memory.survey.insert((Arc::new(survey), Instant::now())).0.clone()
    }
}

/// What each pass over the hosts looks for.
pub(super) fn passes(target: Target) -> Vec<Target> {
    match target {
        Target::PreferStandby => vec![Target::Standby, Target::Any],
        other => vec![other],
    }
}

pub(super) fn suits(target: Target, mode: ServerMode) -> bool {
    match target {
        Target::Any | Target::PreferStandby => true,
        Target::ReadWrite => !mode.read_only,
        Target::ReadOnly => mode.read_only,
        Target::Primary => !mode.standby,
        Target::Standby => mode.standby,
    }
}
