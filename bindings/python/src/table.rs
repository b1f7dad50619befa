//! The ticket table: decoded values that may be served without asking the core.

use std::hash::{BuildHasher, Hasher};
use std::mem;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use herdgate::{Cache, Entry, Ticket};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::decoded::Decoded;
use crate::guarded::Guarded;
use crate::host::Object;
use crate::shortcuts::{self, Shortcuts};
use crate::words::Words;

/// What holding a value takes besides its key and itself, in a table that may be half empty.
pub const HELD_BYTES: usize = 2 * size_of::<Held>() + shortcuts::BYTES + size_of::<Decoded>() + 64;

/// Sets of options and tags that can have a ticket for one key at a time.
const PASSES_PER_KEY: usize = 8;

#[pyclass(frozen, module = "herdgate._native")]
#[derive(Default)]
pub struct Table {
    hasher: RandomState,
    state: Guarded<State>,
}

/// Where a value is held.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub variant: u64,
    pub key: &'a [u8],
}

/// A ticket, for the calls that have one set of options and tags.
pub struct Pass {
    options: u64,
    ticket: Ticket,
    /// What these calls get, unless it is a copy or "not found". The decoded value has it too, but is
    /// a trip to memory away.
    ready: Option<Py<PyAny>>,
    /// It lasts no longer than the pass.
    shortcut: Option<shortcuts::Id>,
}

/// What a hit finds.
pub enum Served<'py> {
    /// The caller's value, or else its `Decoded`.
    Good(Object<'py>),
    /// The ticket no longer holds, but the core may renew it.
    Lapsed(Bound<'py, Decoded>),
}

struct Held {
    variant: u64,
    /// In place unless it is long, which spares a hit one trip to memory.
    key: SmallVec<[u8; 40]>,
    decoded: Py<Decoded>,
    /// The newest last.
    passes: SmallVec<[Pass; 1]>,
    /// Since the core last heard of this key.
    hits: u32,
}

/// Marks a caller as waiting for a key, from its first wait to the end of its call.
pub struct Waiter {
    table: Py<Table>,
    hash: u64,
}

#[derive(Default)]
struct State {
    held: HashTable<Held>,
    shortcuts: Shortcuts,
    /// The next bucket to sweep.
    cursor: usize,
    /// Since the last report to the core.
    hits: u64,
    /// How many callers wait for each place, by its hash.
    waiters: HashMap<u64, usize>,
    /// The last value that got no ticket, kept while callers wait for it so that they share its decoding.
    unticketed: Option<Held>,
}

impl Table {
    /// Counts a hit, if a shortcut's ticket is good. Gives the caller's value, or else its `Decoded`.
    #[inline(always)]
    pub fn shortcut<'py>(&self, py: Python<'py>, cache: &Cache, words: &Words) -> Option<Object<'py>> {
        let state = &mut *self.state.lock(py);
        let value = state.shortcuts.hit(cache, words)?;
        state.hits += 1;
        Some(value.bind(py).clone())
    }

    /// Counts a hit, if a ticket is good, and makes `words` the shortcut to it unless it has one.
    #[inline(always)]
    pub fn hit<'py>(
        &self,
        py: Python<'py>,
        cache: &Cache,
        place: Place<'_>,
        options: u64,
        words: Option<&Words>,
    ) -> Option<Served<'py>> {
        let hash = self.hash(place);
        let state = &mut *self.state.lock(py);
        let held = state.held.find_mut(hash, |held| held.is_at(place))?;
        let pass = held.passes.iter_mut().find(|pass| pass.options == options)?;
        if !cache.is_ticket_valid(&pass.ticket) {
            return Some(Served::Lapsed(held.decoded.bind(py).clone()));
        }
        held.hits = held.hits.saturating_add(1);
        state.hits += 1;
        let value = pass.ready.as_ref().unwrap_or(held.decoded.as_any()).bind(py).clone();
        if let Some(words) = words.filter(|_| pass.shortcut.is_none()) {
            pass.shortcut = Some(state.shortcuts.insert(words, pass.ticket, value.clone().unbind()));
        }
        Some(Served::Good(value))
    }

    /// The hits that a key's tickets have served since this was last asked.
    pub fn take_hits(&self, py: Python<'_>, place: Place<'_>) -> u32 {
        let state = &mut *self.state.lock(py);
        let held = state.held.find_mut(self.hash(place), |h| h.is_at(place));
        held.map_or(0, |held| {
            held.end_shortcuts(&mut state.shortcuts);
            mem::take(&mut held.hits)
        })
    }

    pub fn take_all_hits(&self, py: Python<'_>) -> u64 {
        mem::take(&mut self.state.lock(py).hits)
    }

    /// The entry's decoded value, if it is still here.
    pub fn decoded(&self, py: Python<'_>, place: Place<'_>, entry: &Entry) -> Option<Py<Decoded>> {
        let state = self.state.lock(py);
        let held = state.held.find(self.hash(place), |held| held.is_at(place));
        let unticketed = state.unticketed.as_ref().filter(|held| held.is_at(place));
        let mut candidates = held.into_iter().chain(unticketed);
        let held = candidates.find(|held| held.decoded.get().entry.id() == entry.id())?;
        Some(held.decoded.clone_ref(py))
    }

    /// Whether these options have a good ticket for the key.
    pub fn has_pass(&self, py: Python<'_>, cache: &Cache, place: Place<'_>, options: u64) -> bool {
        let state = self.state.lock(py);
        let held = state.held.find(self.hash(place), |held| held.is_at(place));
        held.is_some_and(|held| {
            held.passes.iter().any(|pass| pass.options == options && cache.is_ticket_valid(&pass.ticket))
        })
    }

    pub fn waiters(&self, py: Python<'_>, place: Place<'_>) -> usize {
        self.state.lock(py).waiters.get(&self.hash(place)).copied().unwrap_or(0)
    }

    pub fn hold(&self, py: Python<'_>, cache: &Cache, place: Place<'_>, decoded: Py<Decoded>, pass: Option<Pass>) {
        let bytes = decoded.get().bytes();
        let hash = self.hash(place);
        // Declared before the lock is taken, so that it is freed after the lock is released.
        let mut dropped = SmallVec::<[Held; 2]>::new();
        let state = &mut *self.state.lock(py);
        let is_ticketed = pass.is_some();
        if is_ticketed && let Ok(mut slot) = state.held.find_entry(hash, |held| held.is_at(place)) {
            slot.get_mut().end_shortcuts(&mut state.shortcuts);
            if slot.get().decoded.is(&decoded) {
                return slot.into_mut().renew(pass);
            }
            dropped.push(slot.remove().0);
        }
        let held = Held {
            variant: place.variant,
            key: SmallVec::from_slice(place.key),
            decoded,
            passes: pass.into_iter().collect(),
            hits: 0,
        };
        state.sweep(cache, bytes, &mut dropped);
        if is_ticketed {
            let rehash = |held: &Held| self.hash(held.place());
            state.held.insert_unique(hash, held, rehash);
        } else if state.waiters.contains_key(&hash) {
            dropped.extend(state.unticketed.replace(held));
        } else {
            dropped.push(held);
        }
    }

    /// Drops some revoked values, for an entry of this size that the table does not hold.
    pub fn sweep(&self, py: Python<'_>, cache: &Cache, bytes: usize) {
        let mut dropped = SmallVec::new();
        self.state.lock(py).sweep(cache, bytes, &mut dropped);
    }

    pub fn empty(&self, py: Python<'_>) {
        let mut state = self.state.lock(py);
        let emptied = (mem::take(&mut state.shortcuts), mem::take(&mut state.held));
        drop(state);
        drop(emptied);
    }

    #[inline(always)]
    fn hash(&self, place: Place<'_>) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(place.key);
        hasher.finish() ^ place.variant
    }
}

#[pymethods]
impl Table {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(state) = self.state.try_lock(visit) else {
            return Ok(());
        };
        state.shortcuts.values().try_for_each(|value| visit.call(value))?;
        let mut held = state.held.iter().chain(&state.unticketed);
        held.try_for_each(|held| {
            held.passes.iter().try_for_each(|pass| visit.call(&pass.ready))?;
            visit.call(&held.decoded)
        })
    }

    fn __clear__(&self, py: Python<'_>) {
        self.empty(py);
    }
}

impl State {
    /// Drops revoked values from the next few buckets. An insert of many `bytes` pays for more of them.
    fn sweep(&mut self, cache: &Cache, bytes: usize, dropped: &mut SmallVec<[Held; 2]>) {
        let all = self.held.num_buckets();
        for _ in 0..(16 + bytes / 256).min(all) {
            self.cursor = (self.cursor + 1) & (all - 1);
            if let Ok(mut slot) = self.held.get_bucket_entry(self.cursor)
                && slot.get().passes.iter().all(|pass| cache.is_revoked(&pass.ticket))
            {
                slot.get_mut().end_shortcuts(&mut self.shortcuts);
                dropped.push(slot.remove().0);
            }
        }
    }
}

impl Pass {
    pub fn new(options: u64, ticket: Ticket, ready: Option<Py<PyAny>>) -> Self {
        Self { options, ticket, ready, shortcut: None }
    }

    /// Adds the hits that its shortcut has served to `hits`.
    fn end_shortcut(&mut self, shortcuts: &mut Shortcuts, hits: &mut u32) {
        *hits = hits.saturating_add(self.shortcut.take().map_or(0, |id| shortcuts.remove(id)));
    }
}

impl Held {
    fn place(&self) -> Place<'_> {
        Place { variant: self.variant, key: &self.key }
    }

    #[inline]
    fn is_at(&self, place: Place<'_>) -> bool {
        self.variant == place.variant && *self.key == *place.key
    }

    fn end_shortcuts(&mut self, shortcuts: &mut Shortcuts) {
        self.passes.iter_mut().for_each(|pass| pass.end_shortcut(shortcuts, &mut self.hits));
    }

    /// Frees no object, since `decoded` has whatever a pass does.
    fn renew(&mut self, pass: Option<Pass>) {
        self.passes.retain(|old| pass.as_ref().is_none_or(|new| old.options != new.options));
        if self.passes.len() == PASSES_PER_KEY {
            self.passes.remove(0);
        }
        self.passes.extend(pass);
    }
}

impl Waiter {
    pub fn new(py: Python<'_>, table: &Py<Table>, place: Place<'_>) -> Self {
        let hash = table.get().hash(place);
        *table.get().state.lock(py).waiters.entry(hash).or_default() += 1;
        Self { table: table.clone_ref(py), hash }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let table = self.table.get();
        Python::attach(|py| {
            let mut state = table.state.lock(py);
            if let Some(waiters @ 2..) = state.waiters.get_mut(&self.hash) {
                *waiters -= 1;
                return;
            }
            state.waiters.remove(&self.hash);
            let unticketed = state.unticketed.take_if(|held| table.hash(held.place()) == self.hash);
            drop(state);
            drop(unticketed);
        });
    }
}
