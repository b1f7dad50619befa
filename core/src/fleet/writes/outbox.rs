//! Invalidations that Redis has not confirmed, and recent ones that a promoted replica may lack.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::host::lock;
use crate::validity::Scope;

pub(crate) const CAPACITY: usize = 100_000;
/// A confirmed invalidation is kept this long: the ten seconds before a failure, and the time to notice it.
const REPLAYED: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Key(Arc<str>),
    Scope(Scope),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::fleet) struct Queued {
    /// Tells this invalidation from a later one of the same target.
    serial: u64,
    /// The serial of a `set` that went unanswered and may yet arrive, or 0.
    pub fence: u64,
    /// For a replay, the original's place in Redis's order; else 0.
    pub original: u64,
}

#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    /// Whether `state` has anything queued, so that reads need not lock it.
    occupied: AtomicBool,
    serials: AtomicU64,
    pub(in crate::fleet) filled: Notify,
}

#[derive(Default)]
struct State {
    queued: HashMap<Target, Queued>,
    scopes: usize,
    replays: usize,
    recent: VecDeque<(Instant, Target, u64)>,
}

impl Outbox {
    pub fn next_serial(&self) -> u64 {
        self.serials.fetch_add(1, SeqCst) + 1
    }

    /// Whether Redis may still hold a value of the key that this process has invalidated.
    pub fn affects(&self, key: &str) -> bool {
        self.is_occupied() && {
            let state = lock(&self.state);
            state.scopes > 0 || state.queued.contains_key(&Target::Key(key.into()))
        }
    }

    pub fn is_occupied(&self) -> bool {
        self.occupied.load(SeqCst)
    }

    /// Returns the number of unconfirmed invalidations. Replays do not count, since Redis confirmed them once.
    pub fn unconfirmed(&self) -> usize {
        let state = lock(&self.state);
        state.queued.len() - state.replays
    }

    /// Queues an invalidation. Returns false if the queue overflowed, and became one `clear`.
    pub(in crate::fleet) fn push(&self, target: Target, fence: u64) -> bool {
        let mut state = lock(&self.state);
        let fits = state.queued.len() - state.replays < CAPACITY || state.queued.contains_key(&target);
        let target = if fits { target } else { Target::Scope(Scope::Everything) };
        if !fits {
            *state = State::default();
        }
        let fence = state.remove(&target).map_or(fence, |earlier| earlier.fence.max(fence));
        state.insert(target, Queued { serial: self.next_serial(), fence, original: 0 });
        self.changed(&state);
        fits
    }

    /// Notes a confirmed invalidation, with its place in Redis's order.
    pub(in crate::fleet) fn remember(&self, target: Target, original: u64) {
        let mut state = lock(&self.state);
        if state.recent.len() == CAPACITY {
            state.recent.pop_front();
        }
        state.recent.push_back((Instant::now(), target, original));
    }

    pub fn forget_old(&self) {
        let mut state = lock(&self.state);
        let old = state.recent.partition_point(|(confirmed, ..)| confirmed.elapsed() > REPLAYED);
        state.recent.drain(..old);
        if state.recent.is_empty() {
            state.recent.shrink_to_fit();
        }
    }

    pub(in crate::fleet) fn replay_recent(&self) {
        let mut state = lock(&self.state);
        let recent = std::mem::take(&mut state.recent);
        for (_, target, original) in recent.iter().rev() {
            if state.replays < CAPACITY && !state.queued.contains_key(target) {
                state.insert(target.clone(), Queued { serial: self.next_serial(), fence: 0, original: *original });
            }
        }
        // They stay, since the connection may come back to the old primary before it fails for good.
        state.recent = recent;
        self.changed(&state);
    }

    /// Returns what is queued, oldest first. With `keys`, other keys are left out, but no scope is.
    pub(in crate::fleet) fn targets(&self, keys: Option<&[Arc<str>]>) -> Vec<Target> {
        let state = lock(&self.state);
        let mut targets: Vec<_> = match keys {
            None => state.queued.iter().collect(),
            Some(keys) => {
                let scopes = state.queued.iter().filter(|(target, _)| matches!(target, Target::Scope(_)));
                let keys = keys.iter().filter_map(|key| state.queued.get_key_value(&Target::Key(key.clone())));
                scopes.take(state.scopes).chain(keys).collect()
            }
        };
        targets.sort_unstable_by_key(|(_, queued)| queued.serial);
        targets.into_iter().map(|(target, _)| target.clone()).collect()
    }

    /// Calls `send` if the target is still queued. The lock is held meanwhile, so that this delete
    /// cannot be sent after a write that found the target confirmed.
    pub(in crate::fleet) fn dispatch<T>(&self, target: &Target, send: impl FnOnce(Queued) -> T) -> Option<(Queued, T)> {
        lock(&self.state).queued.get(target).map(|queued| (*queued, send(*queued)))
    }

    pub(in crate::fleet) fn confirm(&self, target: &Target, delivered: Queued) {
        let mut state = lock(&self.state);
        if state.queued.get(target) == Some(&delivered) {
            state.remove(target);
        }
        if state.queued.is_empty() {
            state.queued.shrink_to_fit();
            self.occupied.store(false, SeqCst);
        }
    }

    /// Gives up on everything, and tells how many unconfirmed invalidations that was.
    pub(in crate::fleet) fn abandon(&self) -> usize {
        let mut state = lock(&self.state);
        let lost = std::mem::take(&mut *state);
        self.changed(&state);
        lost.queued.len() - lost.replays
    }

    fn changed(&self, state: &State) {
        self.occupied.store(!state.queued.is_empty(), SeqCst);
        self.filled.notify_one();
    }
}

impl State {
    /// The target must not be queued.
    fn insert(&mut self, target: Target, queued: Queued) {
        self.scopes += usize::from(matches!(target, Target::Scope(_)));
        self.replays += usize::from(queued.original != 0);
        self.queued.insert(target, queued);
    }

    fn remove(&mut self, target: &Target) -> Option<Queued> {
        let queued = self.queued.remove(target)?;
        self.scopes -= usize::from(matches!(target, Target::Scope(_)));
        self.replays -= usize::from(queued.original != 0);
        Some(queued)
    }
}
