//! A caller that memory could not satisfy joins the key's flight, or starts one.

use std::sync::Arc;

use tokio::time::Instant;

use super::Waiter;
use super::id::{FlightId, Sharing};
use super::state::{Flight, Phase};
use super::table::{Shard, Table};
use crate::engine::Engine;
use crate::entry::Entry;
use crate::fleet::Fleet;
use crate::validity::KeyVersion;

/// What a caller knows about the key when it comes.
pub(crate) struct JoinRequest<'a> {
    pub key: &'a Arc<str>,
    pub sharing: Sharing,
    /// The key's version before the caller looked in memory.
    pub key_version: KeyVersion,
    /// The current entry, which is too old for the caller or due for a refresh.
    pub old_entry: Option<&'a Entry>,
    /// Whether `old_entry` may stand in for a fetch that fails.
    pub is_fallback: bool,
    /// The id of an entry that the caller does not want from Redis.
    pub skip: Option<u64>,
    pub verifying: bool,
    /// The caller takes no result of a fetch that has begun.
    pub is_refresh: bool,
    /// Whether the caller can serve an entry that the flight is replacing.
    pub accepts: &'a dyn Fn(&Entry) -> bool,
}

pub(crate) enum Joined {
    /// The caller has joined. It is `blocked` if it waits for somebody else; if not, a notice says when it does.
    Waiting { waiter_id: WaiterId, blocked: bool },
    /// The caller is to serve this entry, since a refresh is under way or must wait.
    Serve(Entry),
    /// The key changed since the caller looked.
    LookAgain,
    /// The caller would block the very thread that the fetch needs.
    FetchPrivately,
}

/// Lets a caller leave its flight.
pub(crate) struct WaiterId {
    key: Arc<str>,
    shard: usize,
    flight: u64,
    waiter: u64,
}

impl Engine {
    pub fn join(self: &Arc<Self>, request: JoinRequest<'_>, waiter: Waiter) -> Joined {
        let JoinRequest { key, sharing, .. } = request;
        let index = Table::shard_of(key);
        let mut shard = self.table.lock(index);
        let current = self.joinable(&mut shard, key, sharing, request.is_refresh);
        if matches!(sharing, Sharing::Stored(_)) && !self.tiers.memory.revisions.is_unchanged(request.key_version) {
            return Joined::LookAgain;
        }
        let id = |number| FlightId { key: key.clone(), shard: index, number };
        if let Some(number) = current {
            self.ensure_supervised(&mut shard, &id(number));
        }
        if let Some(old_entry) = request.old_entry {
            let now = self.services.clock.now();
            let is_pausing = shard.backoffs.is_pausing(key, now);
            // While a key is failing, only the caller that tries it again waits for the origin.
            let falls_back = request.is_fallback && shard.backoffs.is_failing(key, now);
            if (waiter.refreshing || falls_back) && (current.is_some() || is_pausing) {
                return Joined::Serve(old_entry.clone());
            }
        }
        let replaced = current.and_then(|number| shard.flights[&number].old_entry.as_ref());
        if let Some(entry) = replaced.filter(|entry| (request.accepts)(entry) && self.tiers.is_valid(entry)) {
            return Joined::Serve(entry.clone());
        }
        if waiter.blocking {
            let needs_our_thread =
                |number| shard.flights[&number].fetching().is_some_and(|fetching| fetching.thread == waiter.thread);
            if shard.fetches_to_wait_for(key, sharing).into_iter().chain(current).any(needs_our_thread) {
                return Joined::FetchPrivately;
            }
        }

        let waiter_number = shard.next_number();
        let waiter_id = |flight| WaiterId { key: key.clone(), shard: index, flight, waiter: waiter_number };
        if let Some((number, flight)) = current.and_then(|number| Some((number, shard.flights.get_mut(&number)?))) {
            if request.is_refresh {
                flight.make_refresh();
            }
            return Joined::Waiting { waiter_id: waiter_id(number), blocked: flight.add_waiter(waiter_number, waiter) };
        }
        let mut flight = Flight::new(key.clone(), sharing);
        (flight.old_entry, flight.skip, flight.verifying) =
            (request.old_entry.cloned(), request.skip, request.verifying);
        if request.is_refresh {
            flight.make_refresh();
        }
        flight.add_waiter(waiter_number, waiter);
        let number = shard.insert(flight);
        self.drive(shard, id(number), sharing);
        Joined::Waiting { waiter_id: waiter_id(number), blocked: false }
    }

    pub fn leave(&self, waiter_id: &WaiterId) {
        let mut shard = self.table.lock(waiter_id.shard);
        // After a takeover the waiter is in the key's next flight.
        let has_waiter = |flight: &Flight| flight.waiters.contains_key(&waiter_id.waiter);
        let number = shard
            .of_key(&waiter_id.key)
            .find(|(_, flight)| has_waiter(flight))
            .map_or(waiter_id.flight, |(number, _)| number);
        if let Some(flight) = shard.flights.get_mut(&number) {
            flight.waiters.remove(&waiter_id.waiter);
            if flight.waiters.is_empty() && matches!(flight.phase, Phase::Queued) {
                flight.wakeup.notify_one();
            }
        }
    }

    /// Drops an entry that a binding could not decode.
    pub fn reject(&self, key: &str, variant: u64, id: u64) {
        self.services.counters.damaged_entries.add(1);
        let _shard = self.table.lock_key(key);
        if self.tiers.memory.get(key, variant).is_some_and(|resident| resident.entry.id() == id) {
            self.tiers.memory.remove(key);
        }
    }

    /// Returns the key's current flight, unless it may have been invalidated since its fetch began, or its
    /// deadline passed while nobody else was there to notice.
    fn joinable(&self, shard: &mut Shard, key: &str, sharing: Sharing, is_refresh: bool) -> Option<u64> {
        let number = shard.current(key, sharing)?;
        let flight = shard.flights.get_mut(&number)?;
        if is_refresh && matches!(flight.phase, Phase::Fetching(_) | Phase::Committing) {
            flight.invalidate();
            return None;
        }
        let Some(fetching) = flight.fetching() else { return Some(number) };
        if !fetching.supervised && Instant::now() >= fetching.deadline {
            flight.late = true;
            return None;
        }
        let ledger = &self.tiers.ledger;
        let tags_invalidated =
            fetching.stamp.version != ledger.version() && !ledger.is_valid(&fetching.tags, fetching.stamp);
        // With a lease, its renewal would tell of an invalidation that the bus missed.
        let may_have_missed = |fleet: &Arc<Fleet>| {
            !fetching.leased && fetching.generation != fleet.bus.generation() && fleet.can_ask(key)
        };
        if tags_invalidated || self.fleet().is_some_and(may_have_missed) {
            flight.invalidate();
            return None;
        }
        Some(number)
    }
}
