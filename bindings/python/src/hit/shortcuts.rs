//! A shortcut leads from a decorated function's arguments straight to a ticket and its value.
//!
//! A hit on it writes no key, and reads one line of the processor's cache. It only repeats a ticket
//! of the table, which adds and removes it.

use std::hash::{BuildHasher, Hasher};
use std::num::NonZeroU64;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use herdgate::{Cache, Ticket};
use pyo3::prelude::*;

use crate::hit::packed_arguments::PackedArguments;

/// The memory that a shortcut takes, in a table that may be half empty.
pub const BYTES: usize = 2 * size_of::<Shortcut>();

/// A shortcut's hash.
pub type Id = NonZeroU64;

#[derive(Default)]
pub struct Shortcuts {
    hasher: RandomState,
    all: HashTable<Shortcut>,
}

#[repr(align(64))]
struct Shortcut {
    function: u32,
    hits: u32,
    arguments: StoredWords,
    ticket: Ticket,
    value: Py<PyAny>,
}

const _: () = assert!(size_of::<Shortcut>() == 64);

enum StoredWords {
    /// Up to three words, padded with zeros. No value begins with a zero, so the padding is never taken for an argument.
    Few(NonZeroU64, [u64; 2]),
    Other(Box<[u64]>),
}

impl Shortcuts {
    #[inline(always)]
    pub fn hit(&mut self, cache: &Cache, packed: &PackedArguments) -> Option<&Py<PyAny>> {
        let shortcut = self.all.find_mut(id_of(&self.hasher, packed).get(), |shortcut| shortcut.is_for(packed))?;
        cache.is_ticket_valid(&shortcut.ticket).then(|| {
            shortcut.hits = shortcut.hits.saturating_add(1);
            &shortcut.value
        })
    }

    /// Adds a shortcut for arguments that have none.
    pub fn insert(&mut self, packed: &PackedArguments, ticket: Ticket, value: Py<PyAny>) -> Id {
        let few = packed.padded().and_then(|[a, b, c]| Some(StoredWords::Few(NonZeroU64::new(*a)?, [*b, *c])));
        let arguments = few.unwrap_or_else(|| StoredWords::Other(packed.as_slice().into()));
        let (id, shortcut) =
            (id_of(&self.hasher, packed), Shortcut { function: packed.function, hits: 0, arguments, ticket, value });
        self.all.insert_unique(id.get(), shortcut, |shortcut| shortcut.id(&self.hasher).get());
        id
    }

    /// Removes a shortcut and returns its hits. That frees no object, since the table has the value too.
    pub fn remove(&mut self, id: Id) -> u32 {
        let slot = self.all.find_entry(id.get(), |shortcut| shortcut.id(&self.hasher) == id);
        slot.map_or(0, |slot| slot.remove().0.hits)
    }

    pub fn values(&self) -> impl Iterator<Item = &Py<PyAny>> {
        self.all.iter().map(|shortcut| &shortcut.value)
    }
}

impl Shortcut {
    #[inline(always)]
    fn is_for(&self, packed: &PackedArguments) -> bool {
        self.function == packed.function
            && match &self.arguments {
                StoredWords::Few(a, [b, c]) => {
                    packed.padded().is_some_and(|[x, y, z]| a.get() == *x && b == y && c == z)
                }
                StoredWords::Other(all) => **all == *packed.as_slice(),
            }
    }

    fn id(&self, hasher: &RandomState) -> Id {
        match &self.arguments {
            StoredWords::Few(a, [b, c]) => hash(hasher, self.function, &[a.get(), *b, *c]),
            StoredWords::Other(all) if all.is_empty() => hash(hasher, self.function, &[0; 3]),
            StoredWords::Other(all) => hash(hasher, self.function, all),
        }
    }
}

#[inline(always)]
fn id_of(hasher: &RandomState, packed: &PackedArguments) -> Id {
    match packed.padded::<3>() {
        Some(few) => hash(hasher, packed.function, few),
        None => hash(hasher, packed.function, packed.as_slice()),
    }
}

#[inline(always)]
fn hash(hasher: &RandomState, function: u32, words: &[u64]) -> Id {
    let mut hasher = hasher.build_hasher();
    hasher.write_u64(function.into());
    words.iter().for_each(|word| hasher.write_u64(*word));
    Id::new(hasher.finish()).unwrap_or(Id::MIN)
}
