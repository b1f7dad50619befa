//! The memory tier. moka owns capacity, admission and eviction; tickets spare a hit its cost.

mod held;
mod index;
mod ticket;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use moka::notification::RemovalCause;

pub(crate) use held::HeldTickets;
use index::{Index, Variants};
pub(crate) use ticket::Mark;
pub use ticket::{Ticket, TicketWords};

use crate::entry::Entry;
use crate::host::{Timekeeper, hold_forks};
use crate::stats::Counters;
use crate::time::{FOREVER, Time};

/// moka's bookkeeping for a key, and ours for an entry.
const OVERHEAD_BYTES: usize = 600;
/// More would cost time, and moka counts only to 15.
const MOST_HITS_NOTED: u32 = 3;
/// moka's timer only reclaims room. It runs late so that it never decides what is fresh.
const RECLAIM_DELAY: Duration = Duration::from_secs(10);

/// An entry in the memory tier.
#[derive(Clone)]
pub(crate) struct Resident {
    pub variant: u64,
    pub entry: Entry,
    /// The bus's generation when the entry was last known to be current.
    pub generation: u64,
    /// When it came into memory.
    pub since: Time,
    /// Whether Redis had the entry too.
    pub shared: bool,
    /// What the binding's decoded copy weighs: a guess, until it `is_weighed`.
    pub decoded_bytes: usize,
    pub is_weighed: bool,
}

impl Resident {
    /// Whether a decoded copy of this weight is counted well enough already.
    pub fn accounts_for(&self, decoded_bytes: usize) -> bool {
        self.decoded_bytes >= decoded_bytes
            && (self.is_weighed || self.decoded_bytes - decoded_bytes <= decoded_bytes / 6)
    }
}

/// Changes to one key must not race: the caller holds that key's lock in the flight table.
pub(crate) struct Memory {
    pub words: Arc<TicketWords>,
    pub held: Arc<HeldTickets>,
    index: Arc<Index>,
    entries: moka::sync::Cache<Arc<str>, Variants, RandomState>,
    capacity: u64,
    unswept_bytes: AtomicU64,
    /// The last decoded copy's weight for each KiB of its entry's.
    decoded_per_kib: AtomicUsize,
}

impl Memory {
    pub fn new(capacity: u64, words: Arc<TicketWords>, clock: Arc<Timekeeper>, counters: Arc<Counters>) -> Self {
        let (held, index) = (Arc::new(HeldTickets::default()), Arc::new(Index::new()));
        let on_removal = {
            let (words, held, index) = (words.clone(), held.clone(), index.clone());
            move |key: Arc<Arc<str>>, evicted, cause: RemovalCause| {
                if cause.was_evicted() && index.forget(&key, &evicted) {
                    counters.evictions.add(u64::from(cause == RemovalCause::Size));
                    words.revoke(&key);
                    held.remove(&key);
                }
            }
        };
        let entries = moka::sync::Cache::builder()
            .max_capacity(capacity)
            .weigher(|key: &Arc<str>, variants: &Variants| weight(key, variants).try_into().unwrap_or(u32::MAX))
            .expire_after(Reclaim(clock))
            .eviction_listener(on_removal)
            .build_with_hasher(RandomState::default());
        Self {
            words,
            held,
            index,
            entries,
            capacity,
            unswept_bytes: AtomicU64::new(0),
            decoded_per_kib: AtomicUsize::new(0),
        }
    }

    pub fn is_off(&self) -> bool {
        self.capacity == 0
    }

    /// Whether there is little enough room left that it matters which keys are used.
    pub fn is_crowded(&self) -> bool {
        self.entries.weighted_size() > self.capacity / 4 * 3
    }

    pub fn get(&self, key: &str, variant: u64) -> Option<Resident> {
        self.index.shard(key).get(key)?.iter().find(|resident| resident.variant == variant).cloned()
    }

    pub fn variants(&self, key: &str) -> Option<Variants> {
        self.index.shard(key).get(key).cloned()
    }

    /// Tells moka's admission and eviction that the key was asked for, and that its ticket served `hits` before.
    pub fn note_use(&self, key: &str, hits: u32) {
        if self.is_crowded() {
            let _no_fork = hold_forks();
            (0..=hits.min(MOST_HITS_NOTED)).for_each(|_| drop(self.entries.get(key)));
        }
    }

    /// Stores one variant: `alone`, or beside those of the others that are still of use.
    pub fn insert(&self, key: &Arc<str>, mut resident: Resident, alone: bool) {
        // A good guess spares the binding's report a second write.
        let guess = plain_weight(&resident.entry).saturating_mul(self.decoded_per_kib.load(Relaxed)) / 1024;
        resident.decoded_bytes = if (guess as u64) < self.capacity / 64 { guess + guess / 16 } else { 0 };
        let others = if alone { None } else { self.variants(key) };
        let is_kept =
            |other: &&Resident| other.variant != resident.variant && resident.since < other.entry.0.useless_at();
        let kept = others.iter().flat_map(|others| others.iter().filter(is_kept).cloned());
        self.write(key.clone(), kept.chain([resident.clone()]).collect());
        self.announce(key);
    }

    pub fn remove(&self, key: &str) {
        self.discard(key);
        self.announce(key);
    }

    /// Counts a binding's decoded copy of the entry. False if the entry is gone, or there is no room.
    pub fn add_decoded(&self, key: &str, entry: &Entry, decoded_bytes: usize) -> bool {
        self.decoded_per_kib.store(decoded_bytes.saturating_mul(1024) / plain_weight(entry), Relaxed);
        let Some((key, mut variants)) =
            self.index.shard(key).get_key_value(key).map(|(key, all)| (key.clone(), all.to_vec()))
        else {
            return false;
        };
        let Some(resident) = variants.iter_mut().find(|resident| resident.entry.id() == entry.id()) else {
            return false;
        };
        (resident.decoded_bytes, resident.is_weighed) = (decoded_bytes, true);
        // Better to decode on every hit than to push the bytes themselves out.
        let fits = weight(&key, &variants) <= self.capacity / 2;
        if fits {
            self.write(key, variants.into());
        }
        fits
    }

    pub fn clear(&self) {
        self.index.keys().iter().for_each(|key| self.remove(key));
        self.size();
    }

    /// The number of keys, and their weight.
    pub fn size(&self) -> (u64, u64) {
        let _no_fork = hold_forks();
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }

    fn write(&self, key: Arc<str>, variants: Variants) {
        let bytes = weight(&key, &variants);
        if bytes > self.capacity {
            return self.discard(&key);
        }
        let replaced = self.index.shard(&key).insert(key.clone(), variants.clone());
        drop(replaced);
        let _no_fork = hold_forks();
        self.entries.insert(key, variants);
        // moka evicts after a number of writes, however large they were.
        if self.unswept_bytes.fetch_add(bytes, Relaxed) + bytes > self.capacity / 16 {
            self.unswept_bytes.store(0, Relaxed);
            self.entries.run_pending_tasks();
        }
    }

    fn discard(&self, key: &str) {
        let removed = self.index.shard(key).remove(key);
        if removed.is_some() {
            let _no_fork = hold_forks();
            self.entries.invalidate(key);
        }
    }

    fn announce(&self, key: &str) {
        self.words.revoke(key);
        self.held.remove(key);
    }
}

fn weight(key: &str, variants: &[Resident]) -> u64 {
    let of_variant = |resident: &Resident| plain_weight(&resident.entry).saturating_add(resident.decoded_bytes);
    variants.iter().map(of_variant).fold(key.len(), usize::saturating_add) as u64
}

fn plain_weight(entry: &Entry) -> usize {
    OVERHEAD_BYTES + entry.bytes().len() + size_of_val(entry.0.tags.hashes())
}

struct Reclaim(Arc<Timekeeper>);

impl moka::Expiry<Arc<str>, Variants> for Reclaim {
    fn expire_after_create(&self, _: &Arc<str>, variants: &Variants, _: Instant) -> Option<Duration> {
        let last = variants.iter().map(|resident| resident.entry.0.useless_at()).max()?;
        Some(last.since(self.0.now())).filter(|left| *left != FOREVER).map(|left| left + RECLAIM_DELAY)
    }

    fn expire_after_update(
        &self,
        key: &Arc<str>,
        variants: &Variants,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, variants, now)
    }
}
