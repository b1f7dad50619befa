//! Confirms an entry in memory without reading it from Redis again.
//!
//! That is worth it for a large value. It is the only way for an entry that Redis lost when it came back empty.
//! Such an entry is served for a little longer, so that the origin sees a slope and not a step.

use std::sync::Arc;

use futures_util::future::join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::Engine;
use crate::entry::{Entry, Record, Windows};
use crate::fleet::{Fleet, LARGE_FROM, RECOVERY};
use crate::memory::Resident;
use crate::time::Time;

/// Refreshes are spread over this part of `RECOVERY`, which leaves the last ones time to end.
const REFRESH_SPREAD: f64 = 0.8;

impl Engine {
    /// Returns the key's entry in memory, if it is still current and is not the one to `skip`.
    pub(super) async fn revalidate(&self, key: &str, variant: u64, skip: Option<u64>) -> Option<Entry> {
        let fleet = self.fleet()?;
        let Resident { entry, generation, .. } = self.tiers.memory.get(key, variant)?;
        if Some(entry.id()) == skip {
            return None;
        }
        let is_lost = entry.0.refresh_at.is_some() || entry.0.stamp.epoch != self.tiers.ledger.stamp().epoch;
        let entry = match fleet.restart() {
            Some(_) if is_lost && !fleet.outages.was_trusted(generation) => return None,
            Some(restart) if is_lost => self.carry_over(fleet, key, &entry.0, restart).await?,
            _ if entry.bytes().len() >= LARGE_FROM && fleet.still_has(key, variant, &entry.0).await => entry,
            _ => return None,
        };
        fleet.look_up(entry.0.tags.hashes(), entry.0.stamp).await.ok()?;
        self.tiers.is_valid(&entry).then_some(entry)
    }

    /// Gives an entry from before the restart a short life in the new ledger, unless its key or one of its
    /// parts has been invalidated since. That may have happened before this process subscribed again.
    async fn carry_over(&self, fleet: &Arc<Fleet>, key: &str, entry: &Record, restart: Time) -> Option<Entry> {
        let stamp = match entry.refresh_at {
            Some(_) => entry.stamp,
            None => self.tiers.ledger.carry_over(&entry.tags, entry.stamp)?,
        };
        let parts = entry.parts.as_ref().map(|parts| parts.all()).unwrap_or_default();
        let is_untouched = async |key: &str| {
            fleet.is_synced(key) && fleet.read_control(key).await.is_ok_and(|control| !control.has_tombstone())
        };
        let checks: Vec<_> = parts.iter().map(|part| &*part.key).chain([key]).map(&is_untouched).collect();
        let is_own_cache = parts.iter().all(|part| Arc::ptr_eq(&part.source, &self.tiers.dependents));
        if !is_own_cache || join_all(checks).await.contains(&false) {
            return None;
        }
        // The time comes from the key, so that the whole fleet refreshes it together, with one fetch.
        let share = xxh3_64(key.as_bytes()) as f64 / u64::MAX as f64;
        let refresh_at = Some(restart + RECOVERY.mul_f64(REFRESH_SPREAD * share));
        let expires = entry.expires.min(restart + RECOVERY);
        let left = (restart + RECOVERY).since(expires);
        let windows =
            Windows { stale: entry.windows.stale.min(left), stale_if_error: entry.windows.stale_if_error.min(left) };
        Some(Record { stamp, refresh_at, expires, windows, ..entry.clone() }.into())
    }
}
