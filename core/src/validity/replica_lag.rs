//! `replica_lag`: remembers when keys and tags were invalidated, since a replica may not show the change yet.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use foldhash::fast::FixedState;

use super::tags::Tags;
use crate::time::Time;

/// Keys and tags share slots. A neighbour's invalidation costs one needless fetch.
const SLOTS: usize = 1 << 16;

pub(crate) struct ReplicaLag {
    lag: Duration,
    last_by_hash: Box<[AtomicI64]>,
    last_of_any_tag: AtomicI64,
    /// The last time at which anything may have been invalidated, as by a `clear` or while the bus was down.
    last_of_all: AtomicI64,
}

impl ReplicaLag {
    /// Returns `None` for no lag.
    pub fn new(lag: Duration) -> Option<Self> {
        let never = || AtomicI64::new(i64::MIN);
        let slots = || std::iter::repeat_with(never).take(SLOTS).collect();
        (!lag.is_zero()).then(|| Self { lag, last_by_hash: slots(), last_of_any_tag: never(), last_of_all: never() })
    }

    pub fn note_key(&self, key: &str, now: Time) {
        self.slot(key).fetch_max(now.0, SeqCst);
    }

    pub fn note_tag(&self, tag: u64, now: Time) {
        self.slot(tag).fetch_max(now.0, SeqCst);
        self.last_of_any_tag.fetch_max(now.0, SeqCst);
    }

    pub fn note_all(&self, now: Time) {
        self.last_of_all.fetch_max(now.0, SeqCst);
    }

    /// Returns when the replicas have caught up with the last invalidation of the key or its tags.
    pub fn ends(&self, key: &str, tags: &Tags) -> Time {
        let any_tag = (*tags == Tags::Any).then_some(&self.last_of_any_tag);
        let times =
            tags.hashes().iter().map(|tag| self.slot(*tag)).chain(any_tag).chain([self.slot(key), &self.last_of_all]);
        Time(times.map(|time| time.load(SeqCst)).max().unwrap_or(i64::MIN)) + self.lag
    }

    fn slot(&self, name: impl Hash) -> &AtomicI64 {
        &self.last_by_hash[FixedState::default().hash_one(name) as usize % SLOTS]
    }
}
