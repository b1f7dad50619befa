//! Tells a Redis that came back empty after an outage from one that an operator flushed.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// After Redis has come back empty, entries from before are served for this long at most.
pub(crate) const RECOVERY: Duration = Duration::from_secs(30);

/// Counts the lost connections.
#[derive(Default)]
pub(crate) struct Outages {
    count: AtomicU64,
    /// The count before the ledger was last loaded.
    synced: AtomicU64,
    /// The bus's generation when the ledger was last loaded.
    generation: AtomicU64,
    /// The bus's generation when the lost ledger was last loaded.
    lost_generation: AtomicU64,
}

impl Outages {
    pub fn note(&self) {
        self.count.fetch_add(1, SeqCst);
    }

    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub fn note_sync(&self, count: u64, generation: u64) {
        self.synced.fetch_max(count, SeqCst);
        self.generation.store(generation, SeqCst);
    }

    pub fn note_lost_ledger(&self) {
        self.lost_generation.store(self.generation.load(SeqCst), SeqCst);
    }

    /// Returns true if an entry of this generation had missed no invalidation when the outage began.
    pub fn was_trusted(&self, generation: u64) -> bool {
        generation >= self.lost_generation.load(SeqCst)
    }

    /// Returns true if Redis has been away since the ledger was last loaded.
    pub fn is_recent(&self) -> bool {
        self.count() > self.synced.load(SeqCst)
    }
}
