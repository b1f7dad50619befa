//! The state that a process keeps for one cache.

use std::sync::Arc;

use super::flight::{Baseline, Limits, Sharing, Table};
use crate::fleet::Fleet;
use crate::observe::{Counters, Stats};
use crate::options::{CheckedConfig, Rules};
use crate::services::Services;
use crate::tiers::Tiers;
use crate::time::Time;

pub(crate) struct Engine {
    pub services: Arc<Services>,
    pub tiers: Tiers,
    pub(super) table: Table,
    pub limits: Limits,
    pub(super) stopped: tokio::sync::watch::Sender<bool>,
}

impl Engine {
    pub(super) fn new(config: &CheckedConfig, tiers: Tiers, services: Arc<Services>) -> Self {
        Self {
            limits: Limits::new(config, tiers.fleet.as_ref()),
            services,
            tiers,
            table: Table::new(),
            stopped: Default::default(),
        }
    }

    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.tiers.fleet.as_ref()
    }

    pub fn baseline(&self, now: Time) -> Option<Baseline> {
        let generation = self.fleet()?.generation_if_current(now)?;
        Some(Baseline { generation, ledger_version: self.tiers.ledger.version() })
    }

    #[inline]
    pub fn counters(&self, rules: &Rules) -> &Counters {
        self.services.by_name.of(&rules.name)
    }

    /// Returns the rules that a call goes by instead, if it is paused. A `refresh` is never paused.
    #[inline]
    pub fn rules_if_paused(&self, rules: &Rules) -> Option<Arc<Rules>> {
        let is_paused = self.services.pauses.covers(&rules.name.text) && !rules.is_refresh && !rules.is_paused;
        is_paused.then(|| Arc::new(rules.for_pause()))
    }

    /// Returns the variants of the key that this process is fetching.
    pub fn variants_in_flight(&self, key: &str) -> Vec<u64> {
        let shard = self.table.lock_key(key);
        let fetching = shard.of_key(key).filter(|(_, flight)| flight.fetching().is_some());
        let variant = |sharing| if let Sharing::Stored(variant) = sharing { Some(variant) } else { None };
        fetching.filter_map(|(_, flight)| variant(flight.sharing)).collect()
    }

    pub fn stats(&self) -> Stats {
        let by_name = self.services.by_name.read().into_iter().map(|named| named.stats);
        let (entries, memory_bytes) = self.tiers.memory.size();
        Stats {
            entries,
            memory_bytes,
            flights: self.table.each_shard().map(|shard| shard.flights.len() as u64).sum(),
            queued_invalidations: self.fleet().map_or(0, |fleet| fleet.outbox.unconfirmed() as u64),
            ..by_name.fold(self.services.counters.read(), Stats::plus_counters_of)
        }
    }
}
