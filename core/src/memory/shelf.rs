//! Which keys stay in memory: a clock, whose hand passes over used keys and evicts the others.
//!
//! Hits under a ticket are not heard of. So the hand revokes a key's tickets one lap before it would
//! evict the key, and a key that is still in use comes back for a new one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::{HeldTickets, Resident, TicketWords};
use crate::stats::Counters;
use crate::time::Time;

/// How often the hand passes over a key after its last use. It never passes over a key that was only stored.
const LAPS_AFTER_USE: u8 = 3;
/// While there is room, an expired entry stays this long as its successor's `previous`.
const RECLAIM_DELAY: Duration = Duration::from_secs(10);
/// A key's share of the table, its record, and the allocator's rounding.
const OVERHEAD_BYTES: usize = 400;

/// All of a key's variants, so that one removal invalidates the key.
pub(crate) type Variants = SmallVec<[Resident; 1]>;

pub(super) struct Shelf {
    /// In the hand's order. Removal moves the newest key into the gap, which the hand has just left.
    places: IndexMap<Arc<str>, Place, RandomState>,
    weight: u64,
    capacity: u64,
    hand: usize,
    /// Goes round faster than the hand, and takes only what has expired.
    broom: usize,
    words: Arc<TicketWords>,
    held: Arc<HeldTickets>,
    counters: Arc<Counters>,
}

pub(super) struct Place {
    pub variants: Variants,
    /// When the last variant is useless; kept here so that sweeping follows no pointer.
    useless_at: Time,
    laps: AtomicU8,
}

impl Place {
    pub fn note_use(&self) {
        if self.laps.load(Relaxed) != LAPS_AFTER_USE {
            self.laps.store(LAPS_AFTER_USE, Relaxed);
        }
    }

    pub fn is_used(&self) -> bool {
        self.laps.load(Relaxed) > 0
    }

    pub fn weight(&self, key: &str) -> u64 {
        let of_variant = |Resident { entry, loan, .. }: &Resident| {
            let parts = entry.0.parts.as_ref().map_or(0, |parts| parts.weight());
            (OVERHEAD_BYTES + entry.bytes().len() + size_of_val(entry.0.tags.hashes()) + parts) as u64
                + u64::from(loan.decoded_bytes)
        };
        key.len() as u64 + self.variants.iter().map(of_variant).sum::<u64>()
    }

    /// The key's tickets may hide uses, so the hand must revoke them before it evicts.
    pub fn note_ticket(&mut self) {
        *self.laps.get_mut() = self.laps.load(Relaxed).max(1);
    }
}

impl Shelf {
    pub fn new(capacity: u64, words: Arc<TicketWords>, held: Arc<HeldTickets>, counters: Arc<Counters>) -> Self {
        Self { places: IndexMap::default(), weight: 0, capacity, hand: 0, broom: 0, words, held, counters }
    }

    /// The number of keys, and their weight.
    pub fn size(&self) -> (u64, u64) {
        (self.places.len() as u64, self.weight)
    }

    /// Whether there is little enough room left that it matters which keys are used.
    pub fn is_crowded(&self) -> bool {
        self.weight > self.capacity / 8 * 7
    }

    pub fn get(&self, key: &str) -> Option<&Place> {
        self.places.get(key)
    }

    pub fn find(&self, key: &str) -> Option<(usize, &Place)> {
        self.places.get_full(key).map(|(index, _, place)| (index, place))
    }

    /// The index of the key's place, which has no variants if it is new. The caller must `change` it.
    pub fn find_or_add(&mut self, key: &Arc<str>) -> usize {
        let place = self.places.entry(key.clone());
        let index = place.index();
        place.or_insert_with(|| {
            self.weight += key.len() as u64;
            Place { variants: Variants::new(), useless_at: Time::NEVER, laps: AtomicU8::new(0) }
        });
        index
    }

    /// Changes a place, and evicts others until it fits. If it never could, it goes itself.
    pub fn change<T>(&mut self, index: usize, now: Time, change: impl FnOnce(&mut Place) -> T) -> T {
        let (key, place) = self.places.get_index_mut(index).expect("the index was found under this lock");
        let before = place.weight(key);
        let outcome = change(place);
        let after = place.weight(key);
        place.useless_at = place.variants.iter().map(|resident| resident.entry.0.useless_at()).max().unwrap_or(now);
        self.weight = self.weight - before + after;
        if after > self.capacity {
            self.remove_at(index);
        } else {
            self.make_room(index, now);
        }
        outcome
    }

    /// Revokes the key's tickets, if it was here.
    pub fn remove(&mut self, key: &str) -> bool {
        self.places.swap_remove_entry(key).map(|(key, place)| self.release(&key, &place)).is_some()
    }

    pub fn clear(&mut self) {
        std::mem::take(&mut self.places).iter().for_each(|(key, place)| self.release(key, place));
    }

    /// Looks at the next `count` places, and removes those that have expired.
    pub fn sweep(&mut self, count: usize, now: Time) {
        let cutoff = if self.is_crowded() { now } else { now - RECLAIM_DELAY };
        for _ in 0..count.min(2 * self.places.len() + 1) {
            match self.places.get_index(self.broom) {
                Some((_, place)) if place.useless_at <= cutoff => self.remove_at(self.broom),
                Some(_) => self.broom += 1,
                None => self.broom = 0,
            }
        }
        if self.places.capacity() > 1024 + 4 * self.places.len() {
            self.places.shrink_to(2 * self.places.len());
        }
    }

    fn make_room(&mut self, mut spared: usize, now: Time) {
        while self.weight > self.capacity {
            let index = if self.hand < self.places.len() { self.hand } else { 0 };
            self.hand = index + 1;
            let Some((key, place)) = self.places.get_index_mut(index).filter(|_| index != spared) else { continue };
            let (is_live, laps) = (now < place.useless_at, place.laps.get_mut());
            if is_live && *laps > 0 {
                *laps -= 1;
                if *laps == 0 {
                    self.words.revoke(key);
                }
                continue;
            }
            self.counters.evictions.add(is_live.into());
            self.remove_at(index);
            if spared == self.places.len() {
                spared = index;
            }
        }
    }

    fn remove_at(&mut self, index: usize) {
        if let Some((key, place)) = self.places.swap_remove_index(index) {
            self.release(&key, &place);
        }
    }

    fn release(&mut self, key: &str, place: &Place) {
        self.weight -= place.weight(key);
        self.words.revoke(key);
        self.held.remove(key);
    }
}
