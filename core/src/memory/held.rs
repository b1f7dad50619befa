use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::fast::RandomState;

use super::Ticket;
use crate::entry::Entry;

/// The ticket table of Rust and C callers: what a binding keeps for its host, but without a lock.
#[derive(Default)]
pub(crate) struct HeldTickets(papaya::HashMap<Box<str>, Held, RandomState>);

struct Held {
    entry: Entry,
    ticket: Ticket,
    rules: u64,
    /// Only tickets near expiry count their hits, so that threads do not contend for this.
    hits: Option<AtomicU32>,
}

impl HeldTickets {
    #[inline]
    pub fn hit(&self, key: &str, rules: u64, honours: impl FnOnce(&Ticket) -> bool) -> Option<Entry> {
        let table = self.0.pin();
        let held = table.get(key).filter(|held| held.rules == rules && honours(&held.ticket))?;
        if let Some(hits) = &held.hits {
            hits.fetch_add(1, Relaxed);
        }
        Some(held.entry.clone())
    }

    pub fn take_hits(&self, key: &str) -> u32 {
        self.0.pin().get(key).and_then(|held| held.hits.as_ref()).map_or(0, |hits| hits.swap(0, Relaxed))
    }

    pub fn insert(&self, key: &str, rules: u64, entry: Entry, ticket: Ticket, counts_hits: bool) {
        self.0.pin().insert(key.into(), Held { entry, ticket, rules, hits: counts_hits.then(AtomicU32::default) });
    }

    pub fn remove(&self, key: &str) {
        let guard = self.0.guard();
        // Retired values are freed in batches, and a batch of large ones would dwarf `max_memory`.
        if self.0.remove(key, &guard).is_some_and(|held| held.entry.bytes().len() > 1 << 16) {
            papaya::Guard::flush(&guard);
        }
    }

    pub fn clear(&self) {
        self.0.pin().clear();
    }
}
