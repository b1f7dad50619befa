//! The ticket table: decoded values that may be served without asking the core.

use std::hash::{BuildHasher, Hasher};
use std::mem;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use herdgate::{Cache, Entry, Ticket};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::ffi::gil_lock::GilLock;
use crate::ffi::objects::Object;
use crate::hit::decoded::Decoded;
use crate::hit::observer::Observer;
use crate::hit::packed_arguments::PackedArguments;
use crate::hit::shortcuts::{self, Shortcuts};

/// The memory that a row takes besides its key and its value, in a table that may be half empty.
pub const ROW_BYTES: usize = 2 * size_of::<Row>() + shortcuts::BYTES + size_of::<Decoded>() + 64;

/// How many different sets of options and tags can have a ticket for one key at a time.
const TICKETS_PER_KEY: usize = 8;

#[pyclass(frozen, module = "herdgate._native")]
#[derive(Default)]
pub struct TicketTable {
    hasher: RandomState,
    state: GilLock<State>,
}

/// Identifies a row: one variant of one key.
#[derive(Clone, Copy)]
pub struct RowKey<'a> {
    pub variant: u64,
    pub key: &'a [u8],
}

/// A ticket, for the calls that have one set of options and tags.
pub struct ReaderTicket {
    reader_id: u64,
    ticket: Ticket,
    /// The object that these calls get, unless they get a copy or "not found". Reading it from the
    /// row's `Decoded` would make a shared hit a tenth slower.
    ready: Option<Py<PyAny>>,
    /// The shortcut that repeats this ticket, and is removed with it.
    shortcut: Option<shortcuts::Id>,
}

/// What the table has for a key and a reader.
pub enum TableRead<'py> {
    /// The ticket holds. This is the caller's value, or else a `Decoded` to copy it from.
    Valid(Object<'py>),
    /// The ticket no longer holds, but the core may renew it.
    Invalid(Bound<'py, Decoded>),
}

struct Row {
    variant: u64,
    key: SmallVec<[u8; 40]>,
    decoded: Py<Decoded>,
    /// The tickets, oldest first.
    tickets: SmallVec<[ReaderTicket; 1]>,
    /// The hits since the key was last looked up in the core, which draws an early refresh for each.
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
    /// The views' counts of their hits.
    observers: Vec<Weak<Observer>>,
    /// How many callers wait for each row, by `waiters_id`.
    waiters: HashMap<u64, usize>,
    /// The last value that got no ticket, kept while callers wait for it so that they share its decoding.
    unticketed: Option<Row>,
}

impl TicketTable {
    /// Counts a hit and returns what `TableRead::Valid` would hold, if the arguments have a valid shortcut.
    #[inline(always)]
    pub fn shortcut<'py>(
        &self,
        py: Python<'py>,
        cache: &Cache,
        observer: &Observer,
        packed: &PackedArguments,
    ) -> Option<Object<'py>> {
        let state = &mut *self.state.lock(py);
        let value = state.shortcuts.hit(cache, packed)?;
        observer.count_hit();
        Some(value.bind(py).clone())
    }

    /// Reads a row. If the reader's ticket is valid, counts a hit and makes `packed` its shortcut.
    #[inline(always)]
    pub fn hit<'py>(
        &self,
        py: Python<'py>,
        cache: &Cache,
        observer: &Observer,
        at: RowKey<'_>,
        reader_id: u64,
        packed: Option<&PackedArguments>,
    ) -> Option<TableRead<'py>> {
        let hash = self.hash(at.key);
        let state = &mut *self.state.lock(py);
        let row = state.rows.find_mut(hash, |row| row.is_at(at))?;
        let reader = row.tickets.iter_mut().find(|reader| reader.reader_id == reader_id)?;
        if !cache.is_ticket_valid(&reader.ticket) {
            return Some(TableRead::Invalid(row.decoded.bind(py).clone()));
        }
        row.hits = row.hits.saturating_add(1);
        observer.count_hit();
        let value = reader.ready.as_ref().unwrap_or(row.decoded.as_any()).bind(py).clone();
        if let Some(packed) = packed.filter(|_| reader.shortcut.is_none()) {
            reader.shortcut = Some(state.shortcuts.insert(packed, reader.ticket, value.clone().unbind()));
        }
        Some(TableRead::Valid(value))
    }

    /// Returns the hits that a key's tickets have served since this was last asked.
    pub fn take_hits(&self, py: Python<'_>, at: RowKey<'_>) -> u32 {
        let state = &mut *self.state.lock(py);
        let row = state.rows.find_mut(self.hash(at.key), |row| row.is_at(at));
        row.map_or(0, |row| {
            row.end_shortcuts(&mut state.shortcuts);
            mem::take(&mut row.hits)
        })
    }

    /// Has `report_hits` and `forget_hits` reach a new view.
    pub fn add_observer(&self, py: Python<'_>, observer: &Arc<Observer>) {
        let observers = &mut self.state.lock(py).observers;
        if observers.len() == observers.capacity() {
            observers.retain(|observer| observer.strong_count() > 0);
            observers.reserve(observers.len());
        }
        observers.push(Arc::downgrade(observer));
    }

    /// Adds each view's hits to the core's statistics.
    pub fn report_hits(&self, py: Python<'_>) {
        self.state.lock(py).observers.iter().filter_map(Weak::upgrade).for_each(|observer| observer.report_hits());
    }

    pub fn forget_hits(&self, py: Python<'_>) {
        self.state.lock(py).observers.iter().filter_map(Weak::upgrade).for_each(|observer| observer.forget_hits());
    }

    /// Returns the entry's decoded value, if it is still here.
    pub fn decoded(&self, py: Python<'_>, at: RowKey<'_>, entry: &Entry) -> Option<Py<Decoded>> {
        let state = self.state.lock(py);
        let row = state.rows.find(self.hash(at.key), |row| row.is_at(at));
        let unticketed = state.unticketed.as_ref().filter(|row| row.is_at(at));
        let mut candidates = row.into_iter().chain(unticketed);
        let row = candidates.find(|row| row.decoded.get().entry.id() == entry.id())?;
        Some(row.decoded.clone_ref(py))
    }

    /// Returns whether the reader has a valid ticket for the key.
    pub fn has_ticket(&self, py: Python<'_>, cache: &Cache, at: RowKey<'_>, reader_id: u64) -> bool {
        let state = self.state.lock(py);
        let row = state.rows.find(self.hash(at.key), |row| row.is_at(at));
        row.is_some_and(|row| {
            row.tickets.iter().any(|reader| reader.reader_id == reader_id && cache.is_ticket_valid(&reader.ticket))
        })
    }

    pub fn waiters(&self, py: Python<'_>, at: RowKey<'_>) -> usize {
        self.state.lock(py).waiters.get(&self.waiters_id(at)).copied().unwrap_or(0)
    }

    /// Stores a decoded value under its ticket. Without a ticket it is kept only while callers wait for the key.
    pub fn hold(
        &self,
        py: Python<'_>,
        cache: &Cache,
        at: RowKey<'_>,
        decoded: Py<Decoded>,
        reader: Option<ReaderTicket>,
    ) {
        let hash = self.hash(at.key);
        let mut row = Row { variant: at.variant, key: at.key.into(), decoded, tickets: SmallVec::new(), hits: 0 };
        // Declared before the lock is taken, so that it is freed after the lock is released.
        let _replaced;
        let state = &mut *self.state.lock(py);
        // Checked under the lock, since another thread may just have taken the key from `take_released`.
        let Some(reader) = reader.filter(|reader| !cache.is_revoked(&reader.ticket)) else {
            if state.waiters.contains_key(&self.waiters_id(at)) {
                _replaced = state.unticketed.replace(row);
            }
            return;
        };
        if let Ok(mut slot) = state.rows.find_entry(hash, |row| row.is_at(at)) {
            slot.get_mut().end_shortcuts(&mut state.shortcuts);
            if slot.get().decoded.is(&row.decoded) {
                return slot.into_mut().renew(reader);
            }
            _replaced = Some(slot.remove().0);
        }
        row.tickets.push(reader);
        state.rows.insert_unique(hash, row, |row| self.hash(&row.key));
    }

    /// Drops the decoded values of the entries that have left the memory tier.
    pub fn drop_released(&self, py: Python<'_>, cache: &Cache) {
        for key in cache.take_released() {
            let (key, hash) = (key.as_bytes(), self.hash(key.as_bytes()));
            let is_released =
                |row: &Row| *row.key == *key && row.tickets.iter().all(|reader| cache.is_revoked(&reader.ticket));
            // Each variant is freed after the lock is released.
            loop {
                let removed = self.state.lock(py).remove(hash, is_released);
                if removed.is_none() {
                    break;
                }
            }
        }
    }

    pub fn clear(&self, py: Python<'_>) {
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

    fn waiters_id(&self, at: RowKey<'_>) -> u64 {
        self.hash(at.key) ^ at.variant
    }
}

#[pymethods]
impl TicketTable {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(state) = self.state.try_lock(visit) else {
            return Ok(());
        };
        state.shortcuts.values().try_for_each(|value| visit.call(value))?;
        state.rows.iter().chain(&state.unticketed).try_for_each(|row| {
            row.tickets.iter().try_for_each(|reader| visit.call(&reader.ready))?;
            visit.call(&row.decoded)
        })
    }

    fn __clear__(&self, py: Python<'_>) {
        self.clear(py);
    }
}

impl State {
    fn remove(&mut self, hash: u64, is_wanted: impl FnMut(&Row) -> bool) -> Option<Row> {
        let (mut row, _) = self.rows.find_entry(hash, is_wanted).ok()?.remove();
        row.end_shortcuts(&mut self.shortcuts);
        Some(row)
    }
}

impl ReaderTicket {
    pub fn new(reader_id: u64, ticket: Ticket, ready: Option<Py<PyAny>>) -> Self {
        Self { reader_id, ticket, ready, shortcut: None }
    }

    /// Adds the hits that its shortcut has served to `hits`.
    fn end_shortcut(&mut self, shortcuts: &mut Shortcuts, hits: &mut u32) {
        *hits = hits.saturating_add(self.shortcut.take().map_or(0, |id| shortcuts.remove(id)));
    }
}

impl Row {
    fn row_key(&self) -> RowKey<'_> {
        RowKey { variant: self.variant, key: &self.key }
    }

    #[inline]
    fn is_at(&self, at: RowKey<'_>) -> bool {
        self.variant == at.variant && *self.key == *at.key
    }

    fn end_shortcuts(&mut self, shortcuts: &mut Shortcuts) {
        self.tickets.iter_mut().for_each(|reader| reader.end_shortcut(shortcuts, &mut self.hits));
    }

    /// Replaces the reader's ticket. That frees no object, since `decoded` also holds each `ready` value.
    fn renew(&mut self, reader: ReaderTicket) {
        self.tickets.retain(|old| old.reader_id != reader.reader_id);
        if self.tickets.len() == TICKETS_PER_KEY {
            self.tickets.remove(0);
        }
        self.tickets.push(reader);
    }
}

impl WaiterGuard {
    pub fn new(py: Python<'_>, table: &Py<TicketTable>, at: RowKey<'_>) -> Self {
        let hash = table.get().waiters_id(at);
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
            let unticketed = state.unticketed.take_if(|row| table.waiters_id(row.row_key()) == self.hash);
            drop(state);
            drop(unticketed);
        });
    }
}
