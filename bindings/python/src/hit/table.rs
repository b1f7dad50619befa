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

use crate::ffi::guarded::Guarded;
use crate::ffi::objects::Object;
use crate::hit::decoded::Decoded;
use crate::hit::packed_arguments::PackedArguments;
use crate::hit::shortcuts::{self, Shortcuts};

/// What holding a value takes besides its key and itself, in a table that may be half empty.
pub const ROW_BYTES: usize = 2 * size_of::<Row>() + shortcuts::BYTES + size_of::<Decoded>() + 64;

/// Sets of options and tags that can have a ticket for one key at a time.
const TICKETS_PER_KEY: usize = 8;

#[pyclass(frozen, module = "herdgate._native")]
#[derive(Default)]
pub struct TicketTable {
    hasher: RandomState,
    state: Guarded<State>,
}

/// Where a value is row.
#[derive(Clone, Copy)]
pub struct VariantKey<'a> {
    pub variant_id: u64,
    pub key: &'a [u8],
}

/// A ticket, for the calls that have one set of options and tags.
pub struct IssuedTicket {
    options: u64,
    ticket: Ticket,
    /// What these calls get, unless it is a copy or "not found". The decoded value has it too, but is
    /// a trip to memory away.
    ready: Option<Py<PyAny>>,
    /// It lasts no longer than the issued.
    shortcut: Option<shortcuts::Id>,
}

/// What a hit finds.
pub enum TableRead<'py> {
    /// The caller's value, or else its `Decoded`.
    Valid(Object<'py>),
    /// The ticket no longer holds, but the core may renew it.
    Invalid(Bound<'py, Decoded>),
}

struct Row {
    variant_id: u64,
    /// In variant_key unless it is long, which spares a hit one trip to memory.
    key: SmallVec<[u8; 40]>,
    decoded: Py<Decoded>,
    /// The newest last.
    tickets: SmallVec<[IssuedTicket; 1]>,
    /// Since the core last heard of this key.
    hits: u32,
}

/// Marks a caller as waiting for a key, from its first wait to the end of its call.
pub struct WaiterGuard {
    table: Py<TicketTable>,
    hash: u64,
}

#[derive(Default)]
struct State {
    rows: HashTable<Row>,
    shortcuts: Shortcuts,
    /// Since the last report to the core.
    hits: u64,
    /// How many callers wait for each variant_key, by its hash.
    waiters: HashMap<u64, usize>,
    /// The last value that got no ticket, kept while callers wait for it so that they share its decoding.
    unticketed: Option<Row>,
}

impl TicketTable {
    /// Counts a hit, if a shortcut's ticket is good. Gives the caller's value, or else its `Decoded`.
    #[inline(always)]
    pub fn shortcut<'py>(&self, py: Python<'py>, cache: &Cache, packed: &PackedArguments) -> Option<Object<'py>> {
        let state = &mut *self.state.lock(py);
        let value = state.shortcuts.hit(cache, packed)?;
        state.hits += 1;
        Some(value.bind(py).clone())
    }

    /// Counts a hit, if a ticket is good, and makes `packed` the shortcut to it unless it has one.
    #[inline(always)]
    pub fn hit<'py>(
        &self,
        py: Python<'py>,
        cache: &Cache,
        variant_key: VariantKey<'_>,
        options: u64,
        packed: Option<&PackedArguments>,
    ) -> Option<TableRead<'py>> {
        let hash = self.hash(variant_key.key);
        let state = &mut *self.state.lock(py);
        let row = state.rows.find_mut(hash, |row| row.is_at(variant_key))?;
        let issued = row.tickets.iter_mut().find(|issued| issued.options == options)?;
        if !cache.is_ticket_valid(&issued.ticket) {
            return Some(TableRead::Invalid(row.decoded.bind(py).clone()));
        }
        row.hits = row.hits.saturating_add(1);
        state.hits += 1;
        let value = issued.ready.as_ref().unwrap_or(row.decoded.as_any()).bind(py).clone();
        if let Some(packed) = packed.filter(|_| issued.shortcut.is_none()) {
            issued.shortcut = Some(state.shortcuts.insert(packed, issued.ticket, value.clone().unbind()));
        }
        Some(TableRead::Valid(value))
    }

    /// The hits that a key's tickets have served since this was last asked.
    pub fn take_hits(&self, py: Python<'_>, variant_key: VariantKey<'_>) -> u32 {
        let state = &mut *self.state.lock(py);
        let row = state.rows.find_mut(self.hash(variant_key.key), |h| h.is_at(variant_key));
        row.map_or(0, |row| {
            row.end_shortcuts(&mut state.shortcuts);
            mem::take(&mut row.hits)
        })
    }

    pub fn take_all_hits(&self, py: Python<'_>) -> u64 {
        mem::take(&mut self.state.lock(py).hits)
    }

    /// The entry's decoded value, if it is still here.
    pub fn decoded(&self, py: Python<'_>, variant_key: VariantKey<'_>, entry: &Entry) -> Option<Py<Decoded>> {
        let state = self.state.lock(py);
        let row = state.rows.find(self.hash(variant_key.key), |row| row.is_at(variant_key));
        let unticketed = state.unticketed.as_ref().filter(|row| row.is_at(variant_key));
        let mut candidates = row.into_iter().chain(unticketed);
        let row = candidates.find(|row| row.decoded.get().entry.id() == entry.id())?;
        Some(row.decoded.clone_ref(py))
    }

    /// Whether these options have a good ticket for the key.
    pub fn has_ticket(&self, py: Python<'_>, cache: &Cache, variant_key: VariantKey<'_>, options: u64) -> bool {
        let state = self.state.lock(py);
        let row = state.rows.find(self.hash(variant_key.key), |row| row.is_at(variant_key));
        row.is_some_and(|row| {
            row.tickets.iter().any(|issued| issued.options == options && cache.is_ticket_valid(&issued.ticket))
        })
    }

    pub fn waiters(&self, py: Python<'_>, variant_key: VariantKey<'_>) -> usize {
        self.state.lock(py).waiters.get(&self.waiters_id(variant_key)).copied().unwrap_or(0)
    }

    /// Stores a decoded value under its issued. Without a issued it is kept only while callers wait for the key.
    pub fn hold(
        &self,
        py: Python<'_>,
        cache: &Cache,
        variant_key: VariantKey<'_>,
        decoded: Py<Decoded>,
        issued: Option<IssuedTicket>,
    ) {
        let hash = self.hash(variant_key.key);
        let mut row = Row {
            variant_id: variant_key.variant_id,
            key: variant_key.key.into(),
            decoded,
            tickets: SmallVec::new(),
            hits: 0,
        };
        // Declared before the lock is taken, so that it is freed after the lock is released.
        let _replaced;
        let state = &mut *self.state.lock(py);
        // Checked under the lock, since another thread may just have taken the key from `take_released`.
        let Some(issued) = issued.filter(|issued| !cache.is_revoked(&issued.ticket)) else {
            if state.waiters.contains_key(&self.waiters_id(variant_key)) {
                _replaced = state.unticketed.replace(row);
            }
            return;
        };
        if let Ok(mut slot) = state.rows.find_entry(hash, |row| row.is_at(variant_key)) {
            slot.get_mut().end_shortcuts(&mut state.shortcuts);
            if slot.get().decoded.is(&row.decoded) {
                return slot.into_mut().renew(issued);
            }
            _replaced = Some(slot.remove().0);
        }
        row.tickets.push(issued);
        state.rows.insert_unique(hash, row, |row| self.hash(&row.key));
    }

    /// Drops the decoded values of the entries that have left the memory tier.
    pub fn drop_released(&self, py: Python<'_>, cache: &Cache) {
        for key in cache.take_released() {
            let (key, hash) = (key.as_bytes(), self.hash(key.as_bytes()));
            let is_released =
                |row: &Row| *row.key == *key && row.tickets.iter().all(|issued| cache.is_revoked(&issued.ticket));
            // Each variant_id is freed after the lock is released.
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
        let emptied = (mem::take(&mut state.shortcuts), mem::take(&mut state.rows));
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

    fn waiters_id(&self, variant_key: VariantKey<'_>) -> u64 {
        self.hash(variant_key.key) ^ variant_key.variant_id
    }
}

#[pymethods]
impl TicketTable {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(state) = self.state.try_lock(visit) else {
            return Ok(());
        };
        state.shortcuts.values().try_for_each(|value| visit.call(value))?;
        let mut row = state.rows.iter().chain(&state.unticketed);
        row.try_for_each(|row| {
            row.tickets.iter().try_for_each(|issued| visit.call(&issued.ready))?;
            visit.call(&row.decoded)
        })
    }

    fn __clear__(&self, py: Python<'_>) {
        self.empty(py);
    }
}

impl State {
    fn remove(&mut self, hash: u64, is_wanted: impl FnMut(&Row) -> bool) -> Option<Row> {
        let (mut row, _) = self.rows.find_entry(hash, is_wanted).ok()?.remove();
        row.end_shortcuts(&mut self.shortcuts);
        Some(row)
    }
}

impl IssuedTicket {
    pub fn new(options: u64, ticket: Ticket, ready: Option<Py<PyAny>>) -> Self {
        Self { options, ticket, ready, shortcut: None }
    }

    /// Adds the hits that its shortcut has served to `hits`.
    fn end_shortcut(&mut self, shortcuts: &mut Shortcuts, hits: &mut u32) {
        *hits = hits.saturating_add(self.shortcut.take().map_or(0, |id| shortcuts.remove(id)));
    }
}

impl Row {
    fn variant_key(&self) -> VariantKey<'_> {
        VariantKey { variant_id: self.variant_id, key: &self.key }
    }

    #[inline]
    fn is_at(&self, variant_key: VariantKey<'_>) -> bool {
        self.variant_id == variant_key.variant_id && *self.key == *variant_key.key
    }

    fn end_shortcuts(&mut self, shortcuts: &mut Shortcuts) {
        self.tickets.iter_mut().for_each(|issued| issued.end_shortcut(shortcuts, &mut self.hits));
    }

    /// Frees no object, since `decoded` has whatever a issued does.
    fn renew(&mut self, issued: IssuedTicket) {
        self.tickets.retain(|old| old.options != issued.options);
        if self.tickets.len() == TICKETS_PER_KEY {
            self.tickets.remove(0);
        }
        self.tickets.push(issued);
    }
}

impl WaiterGuard {
    pub fn new(py: Python<'_>, table: &Py<TicketTable>, variant_key: VariantKey<'_>) -> Self {
        let hash = table.get().waiters_id(variant_key);
        *table.get().state.lock(py).waiters.entry(hash).or_default() += 1;
        Self { table: table.clone_ref(py), hash }
    }
}

impl Drop for WaiterGuard {
    fn drop(&mut self) {
        let table = self.table.get();
        Python::attach(|py| {
            let mut state = table.state.lock(py);
            if let Some(waiters @ 2..) = state.waiters.get_mut(&self.hash) {
                *waiters -= 1;
                return;
            }
            state.waiters.remove(&self.hash);
            let unticketed = state.unticketed.take_if(|row| table.waiters_id(row.variant_key()) == self.hash);
            drop(state);
            drop(unticketed);
        });
    }
}
