//! From a decorated function's arguments straight to a ticket and its value.
//!
//! A shortcut is one line of the processor's cache, and a hit on it writes no key. It only repeats
//! a pass of the ticket table, which adds and removes it.

use std::hash::{BuildHasher, Hasher};
use std::num::NonZeroU64;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use herdgate::{Cache, Ticket};
use pyo3::prelude::*;

use crate::hit::packed_arguments::PackedArguments;

/// What a shortcut takes, in a table that may be half empty.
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
    /// Padded with zeros. No value begins with one, so the padding is never taken for an argument.
    Few(NonZeroU64, [u64; 2]),
    Other(Box<[u64]>),
}

impl Shortcuts {
    #[inline(always)]
    pub fn hit(&mut self, cache: &Cache, words: &PackedArguments) -> Option<&Py<PyAny>> {
        let shortcut = self.all.find_mut(id_of(&self.hasher, words).get(), |shortcut| shortcut.is_for(words))?;
        cache.is_ticket_valid(&shortcut.ticket).then(|| {
            shortcut.hits = shortcut.hits.saturating_add(1);
            &shortcut.value
        })
    }

    /// There must be none for these words.
    pub fn insert(&mut self, words: &PackedArguments, ticket: Ticket, value: Py<PyAny>) -> Id {
        let few = words.padded().and_then(|[a, b, c]| Some(StoredWords::Few(NonZeroU64::new(*a)?, [*b, *c])));
        let arguments = few.unwrap_or_else(|| StoredWords::Other(words.as_slice().into()));
        let (id, shortcut) =
            (id_of(&self.hasher, words), Shortcut { function: words.function, hits: 0, arguments, ticket, value });
        self.all.insert_unique(id.get(), shortcut, |shortcut| shortcut.id(&self.hasher).get());
        id
    }

    /// Gives the hits that it has served. Frees no object, since its pass has the value too.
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
    fn is_for(&self, words: &PackedArguments) -> bool {
        self.function == words.function
            && match &self.arguments {
                StoredWords::Few(a, [b, c]) => {
                    words.padded().is_some_and(|[x, y, z]| a.get() == *x && b == y && c == z)
                }
                StoredWords::Other(all) => **all == *words.as_slice(),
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
fn id_of(hasher: &RandomState, words: &PackedArguments) -> Id {
    match words.padded::<3>() {
        Some(few) => hash(hasher, words.function, few),
        None => hash(hasher, words.function, words.as_slice()),
    }
}

#[inline(always)]
fn hash(hasher: &RandomState, function: u32, words: &[u64]) -> Id {
    let mut hasher = hasher.build_hasher();
    hasher.write_u64(function.into());
    words.iter().for_each(|word| hasher.write_u64(*word));
    Id::new(hasher.finish()).unwrap_or(Id::MIN)
}
