//! Lets a fetcher say that it reads from a database snapshot that is older than its fetch.
//!
//! A *moment* is a place in one process-wide order. Each invalidation notes the last moment before it.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use foldhash::fast::FixedState;

/// Keys share slots. A neighbour's invalidation costs one needless fetch.
const KEY_SLOTS: usize = 1 << 14;
/// A snapshot that is older than this many changes of the ledger stores nothing.
const LEDGER_CHANGES: usize = 4096;

static LAST_MOMENT: AtomicU64 = AtomicU64::new(0);

/// Returns a new moment, for [`Fetch::read_as_of`](crate::Fetch::read_as_of). Take it just before a
/// database snapshot can begin. It is below 2^53.
pub fn moment() -> u64 {
    LAST_MOMENT.fetch_add(1, SeqCst) + 1
}

pub(crate) fn last_moment() -> u64 {
    LAST_MOMENT.load(SeqCst)
}

/// The last moment before each key's latest invalidation.
pub(crate) struct KeyHistory(Box<[AtomicU64]>);

impl KeyHistory {
    pub fn new() -> Self {
        Self((0..KEY_SLOTS).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn note_invalidation(&self, key: &str) {
        let moment = last_moment();
        if moment > 0 {
            self.slot(key).fetch_max(moment, SeqCst);
        }
    }

    pub fn was_invalidated_since(&self, key: &str, moment: u64) -> bool {
        self.slot(key).load(SeqCst) >= moment
    }

    fn slot(&self, key: &str) -> &AtomicU64 {
        &self.0[FixedState::default().hash_one(key) as usize % KEY_SLOTS]
    }
}

/// The values that something had at recent moments.
#[derive(Default)]
pub(crate) struct History<T> {
    /// For each moment that a change followed, the value before that change. Oldest first.
    values: VecDeque<(u64, T)>,
    forgotten_until: u64,
}

impl<T: Copy> History<T> {
    pub fn note_change(&mut self, before: T) {
        let moment = last_moment();
        if moment > self.values.back().map_or(0, |(last, _)| *last) {
            self.values.push_back((moment, before));
        }
        if self.values.len() > LEDGER_CHANGES {
            self.forgotten_until = self.values.pop_front().map_or(0, |(moment, _)| moment);
        }
    }

    /// Returns `None` if the moment is too long ago.
    pub fn at(&self, moment: u64, current: T) -> Option<T> {
        let first_change = self.values.get(self.values.partition_point(|(before, _)| *before < moment));
        (moment > self.forgotten_until).then(|| first_change.map_or(current, |(_, value)| *value))
    }
}
