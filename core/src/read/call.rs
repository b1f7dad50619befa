//! The state of one read-through call, for a key or a batch.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::key_state::{KeyState, Stage};
use super::{Caller, Fetch};
use crate::engine::{Baseline, Engine, Leadership, Mailbox, SlotShares};
use crate::host::this_thread;
use crate::observe::Trace;
use crate::options::Rules;
use crate::time::Time;

pub(super) type KeyStates = SmallVec<[KeyState; 1]>;

/// Dropping it leaves all its flights.
pub(super) struct Call {
    pub engine: Arc<Engine>,
    pub rules: Arc<Rules>,
    pub parent: Option<Fetch>,
    pub thread: usize,
    pub blocking: bool,
    pub batch: Option<Batch>,
    pub shares: SlotShares,
    /// This is `None` if the process may have been behind on invalidations when the call began.
    pub baseline: Option<Baseline>,
    /// The ledger's version when the call began.
    pub ledger_version: u64,
    pub began: Time,
    pub mailbox: Arc<Mailbox>,
    pub keys: KeyStates,
    /// These are the leaderships for the fetcher's next run, each with the index of its key.
    pub leaderships: SmallVec<[(usize, Box<Leadership>); 1]>,
    /// How many keys have begun, and how many are in each stage.
    pub admitted: usize,
    pub asking: usize,
    pub blocked: usize,
    pub answered: usize,
    /// The end of `wait`, once a state is blocked.
    pub deadline: Option<Instant>,
    /// How long the call has waited for fetches that it does not run.
    pub waited: Option<Duration>,
    pub logged_failure: bool,
    pub served_stale: bool,
    pub trace: Option<Trace>,
}

/// Relates a batch's requests, in which a key may repeat, to its distinct keys.
#[derive(Default)]
pub(super) struct Batch {
    /// For each request, the index of its key.
    pub key_indices: Vec<usize>,
    /// For each key, the position of its first request.
    pub first_positions: Vec<usize>,
}

impl Call {
    pub fn new(engine: &Arc<Engine>, rules: &Arc<Rules>, keys: KeyStates, caller: Caller, began: Time) -> Box<Self> {
        let parents_slots = || keys.iter().flat_map(|state| &state.parents).flat_map(Fetch::slots);
        Box::new(Self {
            shares: engine.limits.shares(&rules.origin, parents_slots),
            baseline: engine.baseline(began),
            keys,
            engine: engine.clone(),
            rules: rules.clone(),
            parent: caller.parent,
            thread: this_thread(),
            blocking: caller.blocking,
            batch: None,
            ledger_version: engine.tiers.ledger.version(),
            began,
            mailbox: Arc::default(),
            leaderships: SmallVec::new(),
            admitted: 0,
            asking: 0,
            blocked: 0,
            answered: 0,
            deadline: None,
            waited: None,
            logged_failure: false,
            served_stale: false,
            trace: caller.trace,
        })
    }

    pub fn enter(&mut self, index: usize, stage: Stage) {
        let left = std::mem::replace(&mut self.keys[index].stage, stage);
        self.asking -= usize::from(matches!(left, Stage::Asking));
        self.blocked -= usize::from(matches!(left, Stage::Blocked));
        match self.keys[index].stage {
            Stage::Asking => self.asking += 1,
            Stage::Blocked => self.blocked += 1,
            Stage::Answered(_) => self.answered += 1,
            Stage::New | Stage::Leading => {}
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.waited.inspect(|waited| self.engine.counters(&self.rules).wait_times.add(*waited));
        self.keys
            .iter()
            .filter_map(|state| state.waiter_id.as_ref())
            .for_each(|waiter_id| self.engine.leave(waiter_id));
        self.mailbox.close().into_iter().for_each(|(_, notice)| notice.discard(&self.engine));
    }
}
