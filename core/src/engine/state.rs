//! The state that a process keeps for one cache.

use std::sync::Arc;

use super::flight::{Baseline, Limits, Table};
use crate::fleet::Fleet;
use crate::options::CheckedConfig;
use crate::services::Services;
use crate::stats::Stats;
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
