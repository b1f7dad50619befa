//! The memory tier. The shelf owns capacity and eviction; tickets spare a hit its cost.

mod held;
mod shelf;
mod ticket;

use std::sync::{Arc, PoisonError};

pub(crate) use held::HeldTickets;
use shelf::{Place, Shelf, Variants};
pub(crate) use ticket::Mark;
pub use ticket::{Ticket, TicketWords};

use crate::entry::Entry;
use crate::host::interleaved::{RwLock, RwLockReadGuard};
use crate::stats::Counters;
use crate::time::Time;

/// How many keys are checked for expiry at each store, and whenever the size is read.
const SWEPT_PER_STORE: usize = 4;
const SWEPT_PER_READING: usize = 4096;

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
    pub loan: Loan,
}

/// What tickets have been issued for an entry.
#[derive(Clone, Copy, Default)]
pub(crate) struct Loan {
    /// What the binding's decoded copy weighs.
    pub decoded_bytes: u32,
    /// Whether their hits take part in XFetch.
    pub is_drawing: bool,
}

impl Loan {
    pub fn covers(self, other: Self) -> bool {
        self.decoded_bytes >= other.decoded_bytes && (self.is_drawing || !other.is_drawing)
    }
}

/// To store or remove a key, the caller holds that key's lock in the flight table.
pub(crate) struct Memory {
    pub words: Arc<TicketWords>,
    pub held: Arc<HeldTickets>,
    shelf: RwLock<Shelf>,
    capacity: u64,
}

impl Memory {
    pub fn new(capacity: u64, words: Arc<TicketWords>, counters: Arc<Counters>) -> Self {
        let held = Arc::new(HeldTickets::default());
        Self { shelf: RwLock::new(Shelf::new(capacity, words.clone(), held.clone(), counters)), words, held, capacity }
    }

    pub fn is_off(&self) -> bool {
        self.capacity == 0
    }

    /// Does not count as a use of the key.
    pub fn get(&self, key: &str, variant: u64) -> Option<Resident> {
        resident_of(self.read().get(key)?, variant)
    }

    /// As `get`, for a reader: the key is spared by the next evictions.
    pub fn get_for_use(&self, key: &str, variant: u64) -> Option<Resident> {
        resident_of(self.read().get(key).inspect(|place| place.note_use())?, variant)
    }

    /// As `get`, if the entry may have a ticket. Most keys that enter a full tier are never read
    /// again, and a ticket would hide which are.
    pub fn get_for_loan(&self, key: &str, variant: u64) -> Option<Resident> {
        let shelf = self.read();
        resident_of(shelf.get(key).filter(|place| place.is_used() || !shelf.is_crowded())?, variant)
    }

    pub fn variants(&self, key: &str) -> Option<Variants> {
        self.read().get(key).map(|place| place.variants.clone())
    }

    /// Stores one variant: `alone`, which invalidates the key, or beside those others that are still of use.
    pub fn insert(&self, key: &Arc<str>, resident: Resident, alone: bool) {
        let now = resident.since;
        let store = |place: &mut Place| {
            let is_new = place.variants.is_empty();
            place
                .variants
                .retain(|other| !alone && other.variant != resident.variant && now < other.entry.0.useless_at());
            place.variants.push(resident);
            is_new
        };
        let is_new = self.write(|shelf| {
            shelf.sweep(SWEPT_PER_STORE, now);
            let index = shelf.find_or_add(key);
            shelf.change(index, now, store)
        });
        // A new key has no ticket, and revoking its word would cost its neighbours theirs.
        if alone || !is_new {
            self.words.revoke(key);
            self.held.remove(key);
        }
        self.words.note_change(key);
    }

    pub fn remove(&self, key: &str) {
        self.write(|shelf| shelf.remove(key));
        self.words.note_change(key);
    }

    /// Notes a ticket for the entry, and counts its decoded copy. False if it is gone, or there is no room.
    pub fn lend(&self, key: &str, id: u64, loan: Loan, now: Time) -> bool {
        self.write(|shelf| {
            let Some((index, place)) = shelf.find(key) else { return false };
            let Some(variant) = place.variants.iter().position(|resident| resident.entry.id() == id) else {
                return false;
            };
            let lent = place.variants[variant].loan;
            let growth = loan.decoded_bytes.saturating_sub(lent.decoded_bytes);
            // Better to decode on every hit than to push the bytes themselves out.
            if place.weight(key) + 2 * u64::from(growth) > self.capacity {
                return false;
            }
            let loan =
                Loan { decoded_bytes: lent.decoded_bytes + growth, is_drawing: lent.is_drawing || loan.is_drawing };
            shelf.change(index, now, |place| {
                place.note_ticket();
                place.variants[variant].loan = loan;
            });
            true
        })
    }

    pub fn clear(&self) {
        self.write(Shelf::clear);
    }

    /// The number of keys, and their weight.
    pub fn size(&self, now: Time) -> (u64, u64) {
        self.write(|shelf| {
            shelf.sweep(SWEPT_PER_READING, now);
            shelf.size()
        })
    }

    fn read(&self) -> RwLockReadGuard<'_, Shelf> {
        self.shelf.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write<T>(&self, change: impl FnOnce(&mut Shelf) -> T) -> T {
        change(&mut self.shelf.write().unwrap_or_else(PoisonError::into_inner))
    }
}

fn resident_of(place: &Place, variant: u64) -> Option<Resident> {
    place.variants.iter().find(|resident| resident.variant == variant).cloned()
}
