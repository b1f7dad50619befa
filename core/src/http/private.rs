//! Predicts which responses will be private, so that their visitors need not wait for each other.
//!
//! A wrong guess costs a wait or a run of the handler, and never changes an answer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

/// A key is expected to be private after so many private responses in a row.
const KEY_STREAK: u32 = 3;
/// All of a route's keys are, after so many with no hit or shared response between them.
const ROUTE_STREAK: u32 = 50;
const SLOTS: usize = 256;
/// These bits of a slot hold a streak. The others hold a hash of its key.
const COUNT: u32 = 0b11;

/// Counts one route's private responses since its last shared one.
pub(super) struct PrivateStreaks {
    route: AtomicU32,
    /// A key takes over its slot from any other key.
    keys: [AtomicU32; SLOTS],
}

impl Default for PrivateStreaks {
    fn default() -> Self {
        Self { route: AtomicU32::new(0), keys: [const { AtomicU32::new(0) }; SLOTS] }
    }
}

impl PrivateStreaks {
    pub fn expects_private(&self, key: &str) -> bool {
        let (slot, hash) = self.slot(key);
        self.route.load(Relaxed) >= ROUTE_STREAK || slot.load(Relaxed) == hash | KEY_STREAK
    }

    pub fn count_private(&self, key: &str) {
        let (slot, hash) = self.slot(key);
        let streak = |held: u32| if held & !COUNT == hash { held & COUNT } else { 0 };
        let _ = slot.fetch_update(Relaxed, Relaxed, |held| Some(hash | KEY_STREAK.min(streak(held) + 1)));
        let _ = self.route.fetch_update(Relaxed, Relaxed, |streak| (streak < ROUTE_STREAK).then_some(streak + 1));
    }

    /// Ends both streaks. It writes nothing if there are none, as on most hits.
    pub fn count_shared(&self, key: &str) {
        let (slot, hash) = self.slot(key);
        let _ = slot.fetch_update(Relaxed, Relaxed, |held| (held & !COUNT == hash).then_some(0));
        let _ = self.route.fetch_update(Relaxed, Relaxed, |streak| (streak > 0).then_some(0));
    }

    fn slot(&self, key: &str) -> (&AtomicU32, u32) {
        let hash = xxh3_64(key.as_bytes());
        (&self.keys[(hash >> 32) as usize % SLOTS], hash as u32 & !COUNT)
    }
}
