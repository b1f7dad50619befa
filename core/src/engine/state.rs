//! The state that a process keeps for one cache.

use std::sync::Arc;

use super::flight::{Slots, Table};
use crate::fleet::Fleet;
use crate::options::CheckedConfig;
use crate::services::Services;
use crate::stats::Stats;
use crate::tiers::Tiers;

pub(crate) struct Engine {
    pub services: Arc<Services>,
    pub tiers: Tiers,
    pub(super) table: Table,
    /// `None` without `max_fetches`.
    pub(super) slots: Option<Slots>,
    pub(super) stopped: tokio::sync::watch::Sender<bool>,
}

impl Engine {
    pub(super) fn new(config: &CheckedConfig, tiers: Tiers, services: Arc<Services>) -> Self {
        Self {
            services,
            tiers,
            table: Table::new(),
            slots: config.max_fetches.map(|count| Slots::new(count, config.queue_timeout)),
            stopped: Default::default(),
        }
    }

    pub fn has_slots(&self) -> bool {
        self.slots.is_some()
    }

    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.tiers.fleet.as_ref()
    }

    pub fn stats(&self) -> Stats {
        let (entries, memory_bytes) = self.tiers.memory.size();
        Stats {
            entries,
            memory_bytes,
            flights: self.table.each_shard().map(|shard| shard.flights.len() as u64).sum(),
            queued_invalidations: self.fleet().map_or(0, |fleet| fleet.outbox.unconfirmed() as u64),
            ..self.services.counters.read()
        }
    }
}
