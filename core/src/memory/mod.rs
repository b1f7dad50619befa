//! The memory tier. moka holds the entries, and evicts the least recently used; tickets spare a hit its cost.
//!
//! moka never hears of a hit under a ticket. So in a full tier all tickets end at intervals, and a key
//! that is still in use comes back for a renewal, which counts as a use.

mod probation;
mod resident;
mod ticket_table;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use moka::notification::RemovalCause;
use moka::ops::compute::{CompResult, Op};
use moka::policy::EvictionPolicy;

use probation::{Newcomer, Probation};
pub(crate) use resident::{Resident, TicketUse};
use resident::{Residents, Variants};
pub(crate) use ticket_table::TicketTable;

use crate::host::{hold_forks, lock};
use crate::observe::Counters;
use crate::time::{FOREVER, Time};
use crate::validity::Revisions;

/// While there is room, an expired entry stays this long as its successor's `previous`.
const RECLAIM_DELAY: Duration = Duration::from_secs(10);
/// A key's cost grows with its variants, so it keeps only this many besides the newest.
const MOST_VARIANTS: usize = 15;
/// moka's maintenance runs, and a full tier's tickets end, each time that this part of the capacity has been written.
const MAINTENANCE_PER_CAPACITY: u64 = 16;

/// To store, change or remove a key, the caller holds that key's lock in the flight table.
pub(crate) struct Memory {
    pub revisions: Arc<Revisions>,
    pub ticket_table: Arc<TicketTable>,
    /// Use it only under `hold_forks`. A child whose parent had a thread inside moka could never free an entry.
    entries: moka::sync::Cache<Arc<str>, Arc<Variants>, RandomState>,
    holders: Arc<TicketHolders>,
    probation: Probation,
    capacity: u64,
    written_since_maintenance: AtomicU64,
    counters: Arc<Counters>,
}

/// Everybody who has to hear that a key has left the tier.
struct TicketHolders {
    revisions: Arc<Revisions>,
    ticket_table: Arc<TicketTable>,
    /// The keys whose decoded values a binding has yet to drop.
    released: Mutex<Vec<Arc<str>>>,
}

impl Memory {
    pub fn new(capacity: u64, revisions: Arc<Revisions>, counters: Arc<Counters>) -> Self {
        let ticket_table = Arc::new(TicketTable::default());
        let holders = Arc::new(TicketHolders {
            revisions: revisions.clone(),
            ticket_table: ticket_table.clone(),
            released: Mutex::default(),
        });
        let on_removal = {
            let (holders, counters) = (holders.clone(), counters.clone());
            move |_, variants: Arc<Variants>, cause: RemovalCause| {
                if cause.was_evicted() {
                    counters.evictions.add((cause == RemovalCause::Size).into());
                    holders.release(&variants.key, Some(&variants));
                }
            }
        };
        let _no_fork = hold_forks();
        let entries = moka::sync::Cache::builder()
            .max_capacity(capacity)
            // The default policy may turn a new entry away, and a `set` must be readable afterwards.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, variants: &Arc<Variants>| variants.weight().try_into().unwrap_or(u32::MAX))
            .expire_after(Reclaiming)
            .eviction_listener(on_removal)
            .build_with_hasher(RandomState::default());
        let (probation, written_since_maintenance) = (Probation::new(capacity), AtomicU64::new(0));
        Self { revisions, ticket_table, entries, holders, probation, capacity, written_since_maintenance, counters }
    }

    pub fn is_off(&self) -> bool {
        self.capacity == 0
    }

    pub fn get(&self, key: &str, variant: u64) -> Option<Resident> {
        self.variants(key)?.find(variant)
    }

    /// Returns the entry for a reader's first look, and ends the key's probation.
    pub fn get_for_use(&self, key: &str, variant: u64) -> Option<Resident> {
        self.variants(key).inspect(|variants| variants.note_use())?.find(variant)
    }

    /// Returns the entry if it may have a ticket. Most keys that enter a full tier are never read
    /// again, and a ticket would hide which are.
    pub fn get_for_ticket(&self, key: &str, variant: u64) -> Option<Resident> {
        self.variants(key).filter(|variants| variants.is_used() || !self.is_nearly_full())?.find(variant)
    }

    pub fn residents(&self, key: &str) -> Vec<Resident> {
        self.variants(key).map(|variants| variants.residents.to_vec()).unwrap_or_default()
    }

    /// Stores a fetched entry, beside those other variants of its key that are still of use.
    pub fn insert(&self, key: &Arc<str>, resident: Resident) {
        let (old, now) = (self.variants(key), resident.since);
        let is_kept = |other: &&Resident| other.variant != resident.variant && now < other.entry.0.useless_at();
        let others = old.as_ref().map_or(&[][..], |old| &old.residents);
        let kept = others[others.len().saturating_sub(MOST_VARIANTS)..].iter().filter(is_kept).cloned();
        // The other variants' tickets are revoked too, and their decoded values dropped.
        let kept = kept.map(|other| Resident { ticket_use: TicketUse::default(), ..other });
        let is_used = Arc::new(AtomicBool::new(old.is_some()));
        let weight = self.write(key, kept.chain([resident.clone()]).collect(), &is_used, now);
        if old.is_some() {
            self.holders.release(key, old.as_deref());
        } else if weight > 0 {
            self.evict(self.probation.admit(Newcomer { key: key.clone(), weight, is_used: Arc::downgrade(&is_used) }));
        }
        self.revisions.note_change(key);
    }

    /// Makes a written entry its key's only one.
    pub fn replace(&self, key: &Arc<str>, resident: Resident) {
        let (old, now) = (self.variants(key), resident.since);
        self.write(key, [resident].into(), &Arc::new(AtomicBool::new(true)), now);
        self.holders.release(key, old.as_deref());
        self.revisions.note_change(key);
    }

    pub fn remove(&self, key: &str) {
        self.holders.release(key, self.take(key).as_deref());
        self.revisions.note_change(key);
    }

    /// Notes a ticket for the entry, and counts its decoded copy. Returns false if it is gone, or there is no room.
    pub fn note_ticket(&self, key: &str, id: u64, ticket_use: TicketUse, now: Time) -> bool {
        let Some(old) = self.variants(key) else { return false };
        let mut residents = old.residents.clone();
        let Some(resident) = residents.iter_mut().find(|resident| resident.entry.id() == id) else { return false };
        let growth = ticket_use.decoded_bytes.saturating_sub(resident.ticket_use.decoded_bytes);
        // It is better to decode on every hit than to push the bytes themselves out.
        if old.weight() + 2 * u64::from(growth) > self.capacity {
            return false;
        }
        resident.ticket_use = resident.ticket_use.union(ticket_use);
        self.write(&old.key, residents, &old.is_used, now);
        true
    }

    pub fn take_released(&self) -> Vec<Arc<str>> {
        std::mem::take(&mut lock(&self.holders.released))
    }

    pub fn clear(&self) {
        let keys: Vec<_> = {
            let _no_fork = hold_forks();
            self.entries.iter().map(|(key, _)| key).collect()
        };
        keys.iter().for_each(|key| self.remove(key));
        self.size();
    }

    /// Returns the number of keys, and their weight.
    pub fn size(&self) -> (u64, u64) {
        let _no_fork = hold_forks();
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }

    fn variants(&self, key: &str) -> Option<Arc<Variants>> {
        let _no_fork = (!self.is_off()).then(hold_forks)?;
        self.entries.get(key)
    }

    fn take(&self, key: &str) -> Option<Arc<Variants>> {
        let _no_fork = (!self.is_off()).then(hold_forks)?;
        self.entries.remove(key)
    }

    /// Returns the key's weight, or 0 if it does not fit in the tier.
    fn write(&self, key: &Arc<str>, residents: Residents, is_used: &Arc<AtomicBool>, now: Time) -> u64 {
        let useless_at = residents.iter().map(|resident| resident.entry.0.useless_at()).max().unwrap_or(now);
        let delay = if self.is_nearly_full() { Duration::ZERO } else { RECLAIM_DELAY };
        let reclaim_after = useless_at.since(now).saturating_add(delay);
        let variants = Variants { key: key.clone(), residents, reclaim_after, is_used: is_used.clone() };
        let weight = variants.weight();
        if weight > self.capacity {
            self.take(key);
            return 0;
        }
        let _no_fork = hold_forks();
        // `insert` would not wait for an eviction of the key that is under way.
        self.entries.entry_by_ref(key).and_compute_with(|_| Op::Put(Arc::new(variants)));
        // By itself moka evicts after a number of writes, however large they were.
        if self.written_since_maintenance.fetch_add(weight, Relaxed) + weight > self.capacity / MAINTENANCE_PER_CAPACITY
        {
            self.written_since_maintenance.store(0, Relaxed);
            self.entries.run_pending_tasks();
            if self.is_nearly_full() {
                self.revisions.bump_global();
            }
        }
        weight
    }

    /// Evicts keys whose probation has ended, if room is short.
    fn evict(&self, unused: Vec<Arc<str>>) {
        let is_full = || self.entries.weighted_size() > self.capacity / 32 * 31;
        for key in unused.iter().filter(|_| is_full()) {
            // We lack this key's lock, so it may have been set again meanwhile.
            let evict_if_unused = |variants: Option<moka::Entry<_, Arc<Variants>>>| match variants {
                Some(variants) if !variants.value().is_used() => Op::Remove,
                _ => Op::Nop,
            };
            let _no_fork = hold_forks();
            if let CompResult::Removed(old) = self.entries.entry_by_ref(key).and_compute_with(evict_if_unused) {
                self.counters.evictions.add(1);
                self.holders.release(key, Some(old.value()));
            }
        }
    }

    fn is_nearly_full(&self) -> bool {
        self.entries.weighted_size() > self.capacity / 8 * 7
    }
}

impl TicketHolders {
    /// Revokes the key's tickets. Call this after its `old` entries have left the tier.
    fn release(&self, key: &str, old: Option<&Variants>) {
        self.revisions.revoke(key);
        self.ticket_table.remove(key);
        if let Some(old) = old.filter(|old| old.residents.iter().any(|resident| resident.ticket_use.is_in_binding)) {
            lock(&self.released).push(old.key.clone());
        }
    }
}

/// Has moka drop a key that is of no more use. That only reclaims room; it never decides what is fresh.
struct Reclaiming;

impl moka::Expiry<Arc<str>, Arc<Variants>> for Reclaiming {
    fn expire_after_create(&self, _: &Arc<str>, variants: &Arc<Variants>, _: Instant) -> Option<Duration> {
        Some(variants.reclaim_after).filter(|delay| *delay != FOREVER)
    }

    fn expire_after_update(
        &self,
        key: &Arc<str>,
        variants: &Arc<Variants>,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, variants, now)
    }
}
