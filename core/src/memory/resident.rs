//! What the memory tier holds for a key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;

use crate::entry::Entry;
use crate::time::Time;

/// moka's bookkeeping for a key, and ours for an entry.
const OVERHEAD_BYTES: usize = 700;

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
    pub ticket_use: TicketUse,
}

/// What tickets have been issued for an entry.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct TicketUse {
    /// What the ticket holder's decoded copy weighs.
    pub decoded_bytes: u32,
    /// Whether their hits take part in XFetch.
    pub is_drawing: bool,
    /// Whether one is in a binding's own table, and not only in the core's.
    pub is_in_binding: bool,
}

impl TicketUse {
    pub fn union(self, other: Self) -> Self {
        Self {
            decoded_bytes: self.decoded_bytes.max(other.decoded_bytes),
            is_drawing: self.is_drawing || other.is_drawing,
            is_in_binding: self.is_in_binding || other.is_in_binding,
        }
    }
}

pub(super) type Residents = SmallVec<[Resident; 1]>;

/// All of a key's variants, so that one removal invalidates the key.
pub(super) struct Variants {
    pub key: Arc<str>,
    pub residents: Residents,
    pub reclaim_after: Duration,
    /// Whether the key has been read or written again since it came into the tier.
    pub is_used: Arc<AtomicBool>,
}

impl Variants {
    pub fn find(&self, variant: u64) -> Option<Resident> {
        self.residents.iter().find(|resident| resident.variant == variant).cloned()
    }

    pub fn note_use(&self) {
        if !self.is_used() {
            self.is_used.store(true, Relaxed);
        }
    }

    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    pub fn weight(&self) -> u64 {
        let of_variant = |Resident { entry, ticket_use, .. }: &Resident| {
            let parts = entry.0.parts.as_ref().map_or(0, |parts| parts.weight());
            OVERHEAD_BYTES
                + entry.bytes().len()
                + size_of_val(entry.0.tags.hashes())
                + entry.0.labels.as_str().len()
                + parts
                + ticket_use.decoded_bytes as usize
        };
        (self.key.len() + self.residents.iter().map(of_variant).sum::<usize>()) as u64
    }
}
