//! `get`: a read that neither fetches nor waits for a fetch.

use std::sync::Arc;

use super::fleet_writes::unconfirmed;
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::Result;
use crate::fleet::{Fleet, RedisResult, Stored};
use crate::options::Rules;
use crate::policy;
use crate::store::StoreError;
use crate::tiers::{InMemory, Provenance};
use crate::time::Time;

impl Engine {
    /// Returns the answer, unless Redis has to be asked for it.
    pub fn get_locally(&self, key: &str, rules: &Rules) -> Option<Option<Entry>> {
        let Engine { services, tiers, .. } = self;
        if rules.direct && tiers.fleet.is_some() {
            return None;
        }
        let now = services.clock.now();
        match tiers.read_memory(key, rules.variant, now) {
            InMemory::Trusted(resident, _) if self.is_fresh_for(&resident.entry, rules, now) => {
                self.counters(rules).memory_hits.add(1);
                Some(Some(resident.entry))
            }
            _ if tiers.fleet.is_some() => None,
            _ => {
                self.counters(rules).misses.add(1);
                Some(None)
            }
        }
    }

    pub async fn get_from_redis(&self, key: &Arc<str>, rules: &Rules) -> Result<Option<Entry>> {
        let Engine { services, tiers, .. } = self;
        let Some(fleet) = self.fleet() else { return Ok(None) };
        fleet.prepare().await;
        let (key_version, generation) = (tiers.memory.revisions.key_version(key), tiers.generation());
        let answer = match fleet.is_synced(key) {
            true => self.read_current(fleet, key, rules).await,
            false => Err(StoreError::Unreachable),
        };
        let now = services.clock.now();
        let (entry, hits) = match answer {
            Ok(Stored::Sound(entry)) => {
                let _shard = self.table.lock_key(key);
                // An invalidation during the read may have come after it.
                if !rules.direct && tiers.memory.revisions.is_unchanged(key_version) {
                    tiers.keep(key, rules.variant, &entry, Provenance { generation, shared: true }, now);
                }
                (Some(entry), &self.counters(rules).redis_hits)
            }
            Ok(_) => {
                let _shard = self.table.lock_key(key);
                if matches!(tiers.read_memory(key, rules.variant, now), InMemory::Unverified(_)) {
                    tiers.memory.remove(key);
                }
                (None, &self.counters(rules).redis_hits)
            }
            Err(error) if rules.direct => return Err(unconfirmed(fleet, "get", &error)),
            Err(_) => {
                let resident = tiers.memory.get(key, rules.variant);
                (
                    resident.map(|resident| resident.entry).filter(|entry| tiers.is_valid(entry)),
                    &self.counters(rules).memory_hits,
                )
            }
        };
        let entry = entry.filter(|entry| self.is_fresh_for(entry, rules, now));
        if entry.is_some() { hits } else { &self.counters(rules).misses }.add(1);
        Ok(entry)
    }

    async fn read_current(&self, fleet: &Arc<Fleet>, key: &str, rules: &Rules) -> RedisResult<Stored> {
        let confirmed = if rules.direct { None } else { Box::pin(self.revalidate(key, rules.variant, None)).await };
        let stored = match confirmed.filter(|entry| self.is_fresh_for(entry, rules, self.services.clock.now())) {
            Some(entry) => Stored::Sound(entry),
            None => fleet.read(key, rules.variant).await?,
        };
        if let Stored::Sound(entry) = &stored {
            fleet.look_up(rules.tags.hashes(), entry.0.stamp).await?;
        }
        Ok(stored)
    }

    fn is_fresh_for(&self, entry: &Entry, rules: &Rules, now: Time) -> bool {
        now < policy::expiry(&entry.0, rules) && self.tiers.is_valid_for_reader(entry, &rules.tags)
    }
}
