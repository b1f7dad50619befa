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
        let hash = self.hash(place.key);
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
        let held = state.held.find_mut(self.hash(place.key), |h| h.is_at(place));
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
        let held = state.held.find(self.hash(place.key), |held| held.is_at(place));
        let unticketed = state.unticketed.as_ref().filter(|held| held.is_at(place));
        let mut candidates = held.into_iter().chain(unticketed);
        let held = candidates.find(|held| held.decoded.get().entry.id() == entry.id())?;
        Some(held.decoded.clone_ref(py))
    }

    /// Whether these options have a good ticket for the key.
    pub fn has_pass(&self, py: Python<'_>, cache: &Cache, place: Place<'_>, options: u64) -> bool {
        let state = self.state.lock(py);
        let held = state.held.find(self.hash(place.key), |held| held.is_at(place));
        held.is_some_and(|held| {
            held.passes.iter().any(|pass| pass.options == options && cache.is_ticket_valid(&pass.ticket))
        })
    }

    pub fn waiters(&self, py: Python<'_>, place: Place<'_>) -> usize {
        self.state.lock(py).waiters.get(&self.waiters_id(place)).copied().unwrap_or(0)
    }

    /// Stores a decoded value under its pass. Without a pass it is kept only while callers wait for the key.
    pub fn hold(&self, py: Python<'_>, cache: &Cache, place: Place<'_>, decoded: Py<Decoded>, pass: Option<Pass>) {
        let hash = self.hash(place.key);
        let mut held =
            Held { variant: place.variant, key: place.key.into(), decoded, passes: SmallVec::new(), hits: 0 };
        // Declared before the lock is taken, so that it is freed after the lock is released.
        let _replaced;
        let state = &mut *self.state.lock(py);
        // Checked under the lock, since another thread may just have taken the key from `take_released`.
        let Some(pass) = pass.filter(|pass| !cache.is_revoked(&pass.ticket)) else {
            if state.waiters.contains_key(&self.waiters_id(place)) {
                _replaced = state.unticketed.replace(held);
            }
            return;
        };
        if let Ok(mut slot) = state.held.find_entry(hash, |held| held.is_at(place)) {
            slot.get_mut().end_shortcuts(&mut state.shortcuts);
            if slot.get().decoded.is(&held.decoded) {
                return slot.into_mut().renew(pass);
            }
            _replaced = Some(slot.remove().0);
        }
        held.passes.push(pass);
        state.held.insert_unique(hash, held, |held| self.hash(&held.key));
    }

    /// Drops the decoded values of the entries that have left the memory tier.
    pub fn drop_released(&self, py: Python<'_>, cache: &Cache) {
        for key in cache.take_released() {
            let (key, hash) = (key.as_bytes(), self.hash(key.as_bytes()));
            let is_released =
                |held: &Held| *held.key == *key && held.passes.iter().all(|pass| cache.is_revoked(&pass.ticket));
            // Each variant is freed after the lock is released.
            loop {
                let removed = self.state.lock(py).remove(hash, is_released);
                if removed.is_none() {
                    break;
                }
            }
        }
    }

    pub fn empty(&self, py: Python<'_>) {
        let mut state = self.state.lock(py);
        let emptied = (mem::take(&mut state.shortcuts), mem::take(&mut state.held));
        drop(state);
        drop(emptied);
    }

    /// Hashes only the key, so that `drop_released` finds all of its variants.
    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }

    fn waiters_id(&self, place: Place<'_>) -> u64 {
        self.hash(place.key) ^ place.variant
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
    fn remove(&mut self, hash: u64, is_wanted: impl FnMut(&Held) -> bool) -> Option<Held> {
        let (mut held, _) = self.held.find_entry(hash, is_wanted).ok()?.remove();
        held.end_shortcuts(&mut self.shortcuts);
        Some(held)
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
    fn renew(&mut self, pass: Pass) {
        self.passes.retain(|old| old.options != pass.options);
        if self.passes.len() == PASSES_PER_KEY {
            self.passes.remove(0);
        }
        self.passes.push(pass);
    }
}

impl Waiter {
    pub fn new(py: Python<'_>, table: &Py<Table>, place: Place<'_>) -> Self {
        let hash = table.get().waiters_id(place);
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
            let unticketed = state.unticketed.take_if(|held| table.waiters_id(held.place()) == self.hash);
            drop(state);
            drop(unticketed);
        });
    }
}
