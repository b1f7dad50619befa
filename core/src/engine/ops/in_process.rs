//! What a write does to this process, with Redis or without.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::Engine;
use crate::engine::flight::Shard;
use crate::entry::{Entry, Record, Value, Windows};
use crate::memory::{Resident, TicketUse};
use crate::options::Rules;
use crate::policy;
use crate::tiers::{InMemory, Provenance};
use crate::time::Time;

impl Engine {
    /// An `exact` entry is a lock, a counter or a session: its life is not shortened, stretched or refreshed.
    pub(crate) fn new_entry(&self, value: Value, rules: &Rules, exact: bool) -> Record {
        let Engine { services, tiers, .. } = self;
        let born = services.clock.now();
        let life = if exact { rules.ttl } else { policy::jittered(rules.ttl, rules.jitter, services.random.draw()) };
        Record {
            id: services.random.id(),
            value,
            born,
            expires: born + life,
            windows: if exact { Windows::default() } else { rules.windows },
            fetch_time: Duration::ZERO,
            tags: rules.tags.clone(),
            labels: rules.labels.clone(),
            stamp: tiers.ledger.stamp(),
            parts: None,
            pinned: exact,
            direct: rules.direct,
            is_expired_softly: false,
            refresh_at: None,
        }
    }

    /// Makes `entry` the key's only one, and detaches its flights.
    pub(crate) fn replace(
        &self,
        shard: &mut Shard,
        key: &Arc<str>,
        variant: u64,
        entry: &Entry,
        provenance: Provenance,
    ) {
        shard.invalidate(key);
        self.tiers.keep_alone(key, variant, entry, provenance, self.services.clock.now());
        self.tiers.note_invalidation(key);
    }

    /// Evicts the key and detaches its flights.
    pub(crate) fn invalidate(&self, key: &str) {
        self.invalidate_in(&mut self.table.lock_key(key), key);
    }

    pub(crate) fn invalidate_in(&self, shard: &mut Shard, key: &str) {
        shard.invalidate(key);
        self.tiers.memory.remove(key);
        self.tiers.note_invalidation(key);
    }

    /// Drops a key that another process has refreshed. What was built from it stays.
    pub(crate) fn drop_refreshed(&self, key: &str) {
        let mut shard = self.table.lock_key(key);
        shard.invalidate(key);
        self.tiers.memory.remove(key);
    }

    /// Invalidates the key, and returns whether memory had a fresh entry.
    pub(crate) fn delete_here(&self, key: &str) -> bool {
        let mut shard = self.table.lock_key(key);
        let existed = self.is_live(key);
        self.invalidate_in(&mut shard, key);
        existed
    }

    /// Notes a ticket for a resident. Returns false if that has left memory, or its decoded copy does not fit.
    pub fn note_ticket(&self, key: &str, resident: &Resident, ticket_use: TicketUse, now: Time) -> bool {
        resident.ticket_use.union(ticket_use) == resident.ticket_use || {
            let _shard = self.table.lock_key(key);
            self.tiers.memory.note_ticket(key, resident.entry.id(), ticket_use, now)
        }
    }

    pub(crate) fn live_entry(&self, key: &str, variant: u64) -> Option<Entry> {
        let now = self.services.clock.now();
        match self.tiers.read_memory(key, variant, now) {
            InMemory::Trusted(resident, _) if now < resident.entry.0.expires => Some(resident.entry),
            _ => None,
        }
    }

    pub(crate) fn is_live(&self, key: &str) -> bool {
        let is_fresh = |resident| {
            let now = self.services.clock.now();
            matches!(self.tiers.judge(key, Some(resident), now), InMemory::Trusted(resident, _) if now < resident.entry.0.expires)
        };
        self.tiers.memory.residents(key).into_iter().any(is_fresh)
    }
}
