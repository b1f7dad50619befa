//! Entries that are built from other entries. A *part* is a key that a fetcher read from a cache.
//!
//! This is the side of one process: an index from each key to the entries that end with it.
//! `fleet/parts.rs` gives the same guarantee to entries in Redis.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::ledger::{FOREIGN_TAGS, Ledger, Stamp};
use super::revisions::{Revisions, Ticket};
use super::tags::Tags;
use crate::host::interleaved::AtomicBool;
use crate::host::{forks, lock};
use crate::time::FOREVER;

/// What a part takes in `Parts` and in `Dependents`, besides its key.
const BYTES_PER_PART: usize = 256;

/// All the keys that one fetch read, at any depth. The entries of a batch share one.
pub(crate) struct Parts {
    /// The ledger of the cache that holds the entry.
    ledger: Arc<Ledger>,
    is_ended: AtomicBool,
    /// The bytes that each entry accounts for.
    weight: OnceLock<usize>,
    /// Where Redis lists the parts, once it does.
    pub list: OnceLock<ListId>,
    state: Mutex<State>,
    /// Whether `state` has foreign tags, so that `is_ended` need not lock it otherwise.
    has_foreign_tags: AtomicBool,
    forks: u32,
}

struct State {
    /// The map's key is the address of the part's `source`, and the part's key.
    parts: IndexMap<(usize, Arc<str>), Part, RandomState>,
    foreign_tags: Vec<ForeignTags>,
    shortest_ttl: Duration,
}

/// The tags of what was read from another cache. That cache's ledger judges them, and its `clear` counts too.
#[derive(Clone)]
pub(crate) struct ForeignTags {
    pub ledger: Arc<Ledger>,
    pub tags: Tags,
    /// That ledger's stamp before the first read.
    pub stamp: Stamp,
}

#[derive(Clone)]
pub(crate) struct Part {
    /// The index of the cache that the key was read from.
    pub source: Arc<Dependents>,
    pub key: Arc<str>,
    /// The key's mark in Redis, if an entry in between was stored with one.
    pub mark: Option<u64>,
    /// A read that Redis has yet to confirm as current.
    pub read: Option<PartRead>,
}

#[derive(Clone, Copy)]
pub(crate) struct PartRead {
    pub answer: Seen,
    /// The bus's generation at the read, if the bus was known to work.
    pub generation: Option<u64>,
    /// The entry was written with `direct`, so the bus announces its changes only once it is marked.
    pub is_direct: bool,
}

/// What a read of a part returned.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Seen {
    /// The read has not ended.
    Pending,
    /// `get` missed.
    Absent,
    /// The entry with this id.
    Entry(u64),
    /// The read failed, or two reads differed.
    Unknown,
}

/// Names a list of parts in Redis. The next fetch of the same keys overwrites it under another `version`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ListId {
    pub name: u64,
    pub version: u64,
}

impl Parts {
    pub fn new(ledger: &Arc<Ledger>) -> Arc<Self> {
        Arc::new(Self {
            ledger: ledger.clone(),
            is_ended: AtomicBool::new(false),
            weight: OnceLock::new(),
            list: OnceLock::new(),
            state: Mutex::new(State { parts: IndexMap::default(), foreign_tags: Vec::new(), shortest_ttl: FOREVER }),
            has_foreign_tags: AtomicBool::new(false),
            forks: forks(),
        })
    }

    /// Adds a part, or merges it with what is known of its key. Call this before the key is read,
    /// so that no invalidation falls between the read and the index.
    pub fn add(self: &Arc<Self>, part: Part) {
        let mut state = lock(&self.state);
        match state.parts.entry((Arc::as_ptr(&part.source).addr(), part.key.clone())) {
            indexmap::map::Entry::Vacant(vacant) => {
                part.source.insert(&part.key, self);
                vacant.insert(part);
            }
            indexmap::map::Entry::Occupied(mut known) => {
                let known = known.get_mut();
                if known.mark.zip(part.mark).is_some_and(|(one, other)| one != other) {
                    // The key was invalidated between the two.
                    self.end();
                }
                known.mark = known.mark.or(part.mark);
                known.read = known.read.into_iter().chain(part.read).reduce(PartRead::merge);
            }
        }
    }

    /// Adds the parts of an inner entry or fetch.
    pub fn include(self: &Arc<Self>, inner: &Self) {
        for mut part in inner.all() {
            if let Some(read) = part.read.as_mut().filter(|read| read.answer == Seen::Pending) {
                read.answer = Seen::Unknown;
            }
            self.add(part);
        }
        if inner.is_ended() {
            self.end();
        }
    }

    /// Adds tags of another cache. Call this before that cache is read too, so that the stamp is old enough.
    pub fn add_foreign_tags(&self, added: ForeignTags) {
        added.ledger.add_dependent(&self.ledger);
        let all = &mut lock(&self.state).foreign_tags;
        self.has_foreign_tags.store(true, SeqCst);
        match all.iter_mut().find(|known| Arc::ptr_eq(&known.ledger, &added.ledger)) {
            Some(known) => known.tags = known.tags.union(&added.tags),
            None => all.push(added),
        }
    }

    pub fn foreign_tags(&self) -> Vec<ForeignTags> {
        lock(&self.state).foreign_tags.clone()
    }

    pub fn all(&self) -> Vec<Part> {
        lock(&self.state).parts.values().cloned().collect()
    }

    /// Records the marks that Redis gave, in the order of `all`. They now vouch for the reads.
    pub fn set_marks(&self, marks: &[u64]) {
        for (part, mark) in lock(&self.state).parts.values_mut().zip(marks) {
            (part.mark, part.read) = (Some(*mark), None);
        }
    }

    /// Whether a part has neither a mark in Redis nor changes that the bus announces.
    pub fn may_change_unnoticed(&self) -> bool {
        lock(&self.state).parts.values().any(|part| part.read.is_some_and(|read| read.is_direct))
    }

    pub fn shortest_ttl(&self) -> Duration {
        lock(&self.state).shortest_ttl
    }

    pub fn limit_ttl(&self, ttl: Duration) {
        let mut state = lock(&self.state);
        state.shortest_ttl = state.shortest_ttl.min(ttl);
    }

    /// Says that `entries` entries hold the parts from now on, and share their weight.
    pub fn attach(&self, entries: usize) {
        let bytes: usize = lock(&self.state).parts.values().map(|part| BYTES_PER_PART + part.key.len()).sum();
        self.weight.get_or_init(|| bytes / entries.max(1));
    }

    pub fn weight(&self) -> usize {
        self.weight.get().copied().unwrap_or(0)
    }

    /// Whether one of the parts has been invalidated since it was read.
    pub fn is_ended(&self) -> bool {
        let is_valid = |foreign: &ForeignTags| foreign.ledger.is_valid(&foreign.tags, foreign.stamp);
        self.is_ended.load(SeqCst) || (self.has_foreign_tags.load(SeqCst) && !self.foreign_tags().iter().all(is_valid))
    }

    pub fn end(&self) {
        self.is_ended.store(true, SeqCst);
        self.ledger.note_ended_entry(self.id());
    }

    /// Makes the ticket end with the parts. Call this before checking them.
    pub fn index(&self, ticket: &Ticket, revisions: &Revisions) {
        let has_foreign_tags = self.has_foreign_tags.load(SeqCst);
        revisions.index_under(ticket, &[self.id(), FOREIGN_TAGS][..1 + usize::from(has_foreign_tags)]);
    }

    fn id(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        // A forked child may collect its parent's garbage, and must not wait for its parent's locks.
        if self.forks == forks() {
            lock(&self.state).parts.values().for_each(|part| part.source.remove(&part.key, self));
        }
    }
}

impl fmt::Debug for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parts").field("is_ended", &self.is_ended()).finish_non_exhaustive()
    }
}

impl PartRead {
    fn merge(self, other: Self) -> Self {
        let answer = match (self.answer, other.answer) {
            (Seen::Pending, answer) | (answer, Seen::Pending) => answer,
            (one, other) if one == other => one,
            _ => Seen::Unknown,
        };
        Self { answer, generation: self.generation.min(other.generation), is_direct: self.is_direct || other.is_direct }
    }
}

/// For each of a cache's keys, the entries and running fetches that were built from it. Those may
/// belong to another cache. Each takes itself out when it is dropped.
#[derive(Default)]
pub(crate) struct Dependents {
    by_key: Mutex<HashMap<Arc<str>, PartsByAddress>>,
    /// This lets a cache without nested entries skip the lock.
    is_used: AtomicBool,
}

type PartsByAddress = HashMap<usize, Weak<Parts>>;

impl Dependents {
    /// Ends all that was built from the key. Call this after the key itself has left memory.
    pub fn end(&self, key: &str) {
        if !self.is_used() {
            return;
        }
        let dependents = lock(&self.by_key).remove(key);
        dependents.iter().flat_map(HashMap::values).filter_map(Weak::upgrade).for_each(|parts| parts.end());
    }

    /// Ends the dependents that belong to other caches than the one with this ledger.
    pub fn end_foreign(&self, ledger: &Arc<Ledger>) {
        let dependents: Vec<_> = lock(&self.by_key).values().flat_map(HashMap::values).cloned().collect();
        let is_foreign = |parts: &Arc<Parts>| !Arc::ptr_eq(&parts.ledger, ledger);
        dependents.iter().filter_map(Weak::upgrade).filter(is_foreign).for_each(|parts| parts.end());
    }

    /// Whether any entry has been built from this cache's keys.
    pub fn is_used(&self) -> bool {
        self.is_used.load(SeqCst)
    }

    fn insert(&self, key: &Arc<str>, parts: &Arc<Parts>) {
        self.is_used.store(true, SeqCst);
        lock(&self.by_key).entry(key.clone()).or_default().insert(Arc::as_ptr(parts).addr(), Arc::downgrade(parts));
    }

    fn remove(&self, key: &str, parts: &Parts) {
        let mut by_key = lock(&self.by_key);
        let Some(dependents) = by_key.get_mut(key) else { return };
        dependents.remove(&std::ptr::from_ref(parts).addr());
        if dependents.is_empty() {
            by_key.remove(key);
        }
        if by_key.capacity() > 1024 + 8 * by_key.len() {
            by_key.shrink_to_fit();
        }
    }
}
