//! A view is the cache under one set of options. It serves hits, and decodes what the core answers.

use std::sync::Arc;

use herdgate::{Cache, Entry, Ticket};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::ffi::fastcall::attached;
use crate::ffi::objects::{Object, exactly};
use crate::hit::decoded::Decoded;
use crate::hit::observer::Observer;
use crate::hit::packed_arguments::PackedArguments;
use crate::hit::table::{ROW_BYTES, ReaderTicket, RowKey, TableRead, TicketTable};
use crate::keys::tags::TagsId;
use crate::values::codec::{Codec, OwnedValue};

/// The methods that Python calls are in `api/operations.rs`.
#[pyclass(frozen, module = "herdgate._native")]
pub struct View {
    pub cache: Cache,
    pub table: Py<TicketTable>,
    pub observer: Arc<Observer>,
    pub codec: Py<Codec>,
    /// The exception classes that are an answer and not a failure.
    pub final_errors: Py<PyTuple>,
    share: bool,
    variant: u64,
    /// A hash of the options. It includes the codec's address, since two of one name may build different classes.
    options_id: u64,
}

/// One caller's value of an entry.
pub struct Found {
    pub value: Py<PyAny>,
    /// Whether a batch leaves it out.
    pub is_omitted: bool,
}

impl View {
    pub fn new(
        cache: Cache,
        table: Py<TicketTable>,
        observer: Arc<Observer>,
        codec: Py<Codec>,
        final_errors: Py<PyTuple>,
        share: bool,
    ) -> Self {
        let options_id = cache.options_id() ^ codec.as_ptr() as u64 ^ u64::from(share);
        Self { variant: cache.variant(), options_id, cache, table, observer, codec, final_errors, share }
    }

    /// Returns the view of one variant of each key. See `Key::variant`.
    pub fn with_variant(&self, py: Python<'_>, variant: &[u8]) -> Self {
        self.with_cache(py, self.cache.with_variant(variant))
    }

    pub fn with_cache(&self, py: Python<'_>, cache: Cache) -> Self {
        Self::new(
            cache,
            self.table.clone_ref(py),
            self.observer.clone(),
            self.codec.clone_ref(py),
            self.final_errors.clone_ref(py),
            self.share,
        )
    }

    /// Returns the key's value if a ticket serves it, or else [`miss`]. A hit makes `packed` a shortcut to
    /// the value. The caller must not be inside a fetcher.
    #[inline(always)]
    pub fn hit<'py>(
        &self,
        py: Python<'py>,
        key: &[u8],
        tags: TagsId,
        packed: Option<&PackedArguments>,
    ) -> PyResult<Object<'py>> {
        match self.read_table(py, key, tags, packed) {
            Some(held) => self.serve(held),
            None => Ok(miss(py)),
        }
    }

    /// Like `hit`, for Rust callers.
    pub fn find(&self, py: Python<'_>, key: &[u8], tags: TagsId) -> PyResult<Option<Found>> {
        let Some(held) = self.read_table(py, key, tags, None) else { return Ok(None) };
        let Some(decoded) = exactly::<Decoded>(&held).map(Bound::get) else {
            return Ok(Some(Found { value: held.unbind(), is_omitted: false }));
        };
        Ok(Some(Found { value: decoded.value(py, self.share, None)?.unbind(), is_omitted: decoded.is_omitted() }))
    }

    /// Makes a caller's value of what the table holds, which is either that value or a `Decoded` to copy from.
    #[inline(always)]
    pub fn serve<'py>(&self, held: Object<'py>) -> PyResult<Object<'py>> {
        match exactly::<Decoded>(&held) {
            Some(decoded) => decoded.get().value(held.py(), self.share, None),
            None => Ok(held),
        }
    }

    /// Makes a caller's value of the core's answer, and puts it in the table for later callers.
    /// `fetched` saves a decoding if this call ran the fetcher.
    pub fn decode_and_hold<'py>(
        &self,
        py: Python<'py>,
        key: &str,
        tags: TagsId,
        entry: Entry,
        fetched: Option<OwnedValue>,
        is_waiter: bool,
    ) -> PyResult<Object<'py>> {
        let (table, row_key) = (self.table.get(), self.row_key(key.as_bytes()));
        let decoded = match table.decoded(py, row_key, &entry).filter(|held| held.get().codec.is(&self.codec)) {
            // An earlier waiter for the same fetch has already got the ticket.
            Some(held) if is_waiter && table.has_ticket(py, &self.cache, row_key, self.reader_id(tags)) => {
                return held.get().value(py, self.share, fetched);
            }
            Some(held) => held,
            None => {
                let has_other_waiters = table.waiters(py, row_key) > usize::from(is_waiter);
                let known_bytes = fetched.as_ref().map_or(0, |value| weight(key, value.bytes_kept(self.share)));
                if !has_other_waiters && self.cache.ticket(key, &entry, known_bytes).is_none() {
                    // Nobody else will use the value, so it needs no copy plan.
                    return match fetched {
                        Some(value) => value.into_value(py),
                        None => self.codec.get().decode(py, &entry),
                    };
                }
                Py::new(py, Decoded::new(self.codec.clone_ref(py), entry.clone()))?
            }
        };
        let value = decoded.get().value(py, self.share, fetched)?;
        // The ticket is for `entry` and not for the table's copy, since only `entry` has this reader's tags.
        let ticket = self.cache.ticket(key, &entry, weight(key, decoded.get().bytes()));
        self.hold(py, key, tags, decoded, ticket);
        Ok(value)
    }

    #[inline]
    pub fn row_key<'a>(&self, key: &'a [u8]) -> RowKey<'a> {
        RowKey { key, variant: self.variant }
    }

    /// Identifies the calls that one ticket may serve: those with this view's options and these tags.
    #[inline(always)]
    fn reader_id(&self, tags: TagsId) -> u64 {
        self.options_id ^ tags.0
    }

    /// Returns what the table holds for the key, if its ticket is valid or can be renewed.
    #[inline(always)]
    fn read_table<'py>(
        &self,
        py: Python<'py>,
        key: &[u8],
        tags: TagsId,
        packed: Option<&PackedArguments>,
    ) -> Option<Object<'py>> {
        match self.table.get().hit(py, &self.cache, &self.observer, self.row_key(key), self.reader_id(tags), packed)? {
            TableRead::Valid(held) => Some(held),
            TableRead::Invalid(decoded) => attached(py, || self.renew(key, tags, decoded)),
        }
    }

    #[inline(never)]
    fn renew<'py>(&self, key: &[u8], tags: TagsId, decoded: Bound<'py, Decoded>) -> Option<Object<'py>> {
        // Only a full lookup forwards the core's logs.
        if self.cache.has_logs() {
            return None;
        }
        let key = str::from_utf8(key).ok()?;
        let ticket = self.cache.renew(key, decoded.get().entry.id(), weight(key, decoded.get().bytes()))?;
        self.hold(decoded.py(), key, tags, decoded.clone().unbind(), Some(ticket));
        self.table.get().drop_released(decoded.py(), &self.cache);
        Some(decoded.into_any())
    }

    fn hold(&self, py: Python<'_>, key: &str, tags: TagsId, decoded: Py<Decoded>, ticket: Option<Ticket>) {
        let ready = decoded.get().ready(self.share).filter(|_| !decoded.get().is_omitted());
        let ticket =
            ticket.map(|ticket| ReaderTicket::new(self.reader_id(tags), ticket, ready.map(|r| r.clone_ref(py))));
        self.table.get().hold(py, &self.cache, self.row_key(key.as_bytes()), decoded, ticket);
    }
}

/// Returns `...`, which tells Python to look the key up. A cached `...` is then found by that lookup.
#[inline(always)]
pub fn miss(py: Python<'_>) -> Object<'_> {
    py.Ellipsis().into_bound(py)
}

/// Returns the memory that the table takes to hold a value, which counts in `max_memory`.
fn weight(key: &str, decoded_bytes: usize) -> usize {
    ROW_BYTES + key.len() + decoded_bytes
}
