//! The memory tier. moka owns capacity, admission and eviction; tickets spare a hit its cost.

mod held;
mod ticket;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use moka::notification::RemovalCause;

pub(crate) use held::HeldTickets;
pub(crate) use ticket::Mark;
pub use ticket::{Ticket, TicketWords};

use crate::entry::Entry;
use crate::host::{Timekeeper, hold_forks};
use crate::stats::Counters;
use crate::time::{FOREVER, Time};

/// moka's bookkeeping for a key, and ours for an entry.
const OVERHEAD_BYTES: usize = 500;
/// moka's timer only reclaims room. It runs late so that it never decides what is fresh.
const RECLAIM_DELAY: Duration = Duration::from_secs(10);

/// An entry in the memory tier.
#[derive(Clone)]
pub(crate) struct Resident {
    pub variant: u64,
    pub entry: Entry,
    /// The bus's generation when the entry was last known to be current.
    pub generation: u64,
    /// When `memory_ttl` ends.
    pub until: Time,
    /// Whether Redis had the entry too.
    pub shared: bool,
    /// What the binding's decoded copy weighs.
    pub decoded_bytes: usize,
}

/// All of a key's variants, so that one removal invalidates the key.
type Variants = Arc<[Resident]>;

/// Changes to one key must not race: the caller holds that key's lock in the flight table.
pub(crate) struct Memory {
    pub words: Arc<TicketWords>,
    pub held: Arc<HeldTickets>,
    entries: moka::sync::Cache<Arc<str>, Variants, RandomState>,
    capacity: u64,
    unswept_bytes: AtomicU64,
}

impl Memory {
    pub fn new(capacity: u64, words: Arc<TicketWords>, clock: Arc<Timekeeper>, counters: Arc<Counters>) -> Self {
        let held = Arc::new(HeldTickets::default());
        let on_removal = {
            let (words, held) = (words.clone(), held.clone());
            move |key: Arc<Arc<str>>, _, cause: RemovalCause| {
                if cause.was_evicted() {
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
        Self { words, held, entries, capacity, unswept_bytes: AtomicU64::new(0) }
    }

    pub fn is_off(&self) -> bool {
        self.capacity == 0
    }

    pub fn get(&self, key: &str, variant: u64) -> Option<Resident> {
        self.variants(key)?.iter().find(|resident| resident.variant == variant).cloned()
    }

    pub fn variants(&self, key: &str) -> Option<Variants> {
        let _no_fork = hold_forks();
        self.entries.get(key)
    }

    /// Stores one variant, beside those of the others that are still of use.
    pub fn insert(&self, key: &Arc<str>, resident: Resident, now: Time) {
        let others = self.variants(key).unwrap_or_default();
        let kept = others.iter().filter(|other| other.variant != resident.variant && now < other.entry.0.useless_at());
        self.write(key.clone(), kept.cloned().chain([resident.clone()]).collect());
        self.announce(key);
    }

    pub fn remove(&self, key: &str) {
        let no_fork = hold_forks();
        self.entries.invalidate(key);
        drop(no_fork);
        self.announce(key);
    }

    /// Counts a binding's decoded copy of the entry. False if the entry is gone, or there is no room.
    pub fn add_decoded(&self, key: &str, entry: &Entry, decoded_bytes: usize) -> bool {
        let mut variants = self.variants(key).unwrap_or_default().to_vec();
        let Some(resident) = variants.iter_mut().find(|resident| resident.entry.id() == entry.id()) else {
            return false;
        };
        resident.decoded_bytes = decoded_bytes;
        // Better to decode on every hit than to push the bytes themselves out.
        let fits = weight(key, &variants) <= self.capacity / 2;
        if fits {
            self.write(key.into(), variants.into());
        }
        fits
    }

    pub fn clear(&self) {
        let _no_fork = hold_forks();
        self.entries.iter().for_each(|(key, _)| {
            self.entries.invalidate(&*key);
            self.words.revoke(&key);
        });
        self.entries.run_pending_tasks();
        self.held.clear();
    }

    /// The number of keys, and their weight.
    pub fn size(&self) -> (u64, u64) {
        let _no_fork = hold_forks();
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }

    fn write(&self, key: Arc<str>, variants: Variants) {
        let bytes = weight(&key, &variants);
        let _no_fork = hold_forks();
        if bytes > self.capacity {
            return self.entries.invalidate(&key);
        }
        self.entries.insert(key, variants);
        // moka evicts after a number of writes, however large they were.
        if self.unswept_bytes.fetch_add(bytes, Relaxed) + bytes > self.capacity / 16 {
            self.unswept_bytes.store(0, Relaxed);
            self.entries.run_pending_tasks();
        }
    }

    fn announce(&self, key: &str) {
        self.words.revoke(key);
        self.held.remove(key);
    }
}

fn weight(key: &str, variants: &[Resident]) -> u64 {
    let of_entry = |Resident { entry, decoded_bytes, .. }: &Resident| {
        decoded_bytes.saturating_add(OVERHEAD_BYTES + entry.bytes().len() + size_of_val(entry.0.tags.hashes()))
    };
    variants.iter().map(of_entry).fold(key.len(), usize::saturating_add) as u64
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
