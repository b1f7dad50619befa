//! The cache under one set of options: the hit path, and how an entry becomes a caller's value.

use std::ffi::CStr;

use foldhash::HashSet;
use herdgate::{Cache, Entry, Error, Ticket};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{PyTraverseError, PyVisit};

use crate::api::operations;
use crate::call::fetch;
use crate::call::lookup::{Item, Lookup, Returns};
use crate::errors::OrRaise;
use crate::ffi::fastcall::{Fastcall, attached};
use crate::ffi::objects::{Object, exactly};
use crate::ffi::raised::Fallible;
use crate::hit::decoded::Decoded;
use crate::hit::packed_arguments::PackedArguments;
use crate::hit::table::{IssuedTicket, ROW_BYTES, TableRead, TicketTable, VariantKey};
use crate::keys::tags::{self, TagsId};
use crate::keys::template;
use crate::values::codec::{Codec, OwnedValue};

#[pyclass(frozen, module = "herdgate._native")]
pub struct View {
    pub cache: Cache,
    pub table: Py<TicketTable>,
    pub codec: Py<Codec>,
    share: bool,
    variant_id: u64,
    /// Which tickets serve this view. Two codecs may have one name, yet build different classes.
    options: u64,
}

/// One caller's value of an entry.
pub struct Found {
    pub value: Py<PyAny>,
    /// Whether a batch leaves it out.
    pub is_omitted: bool,
}

type BatchItem<'py> = (Py<PyAny>, (Object<'py>, Bound<'py, PyBytes>), Object<'py>);

/// Every operation returns a step: its result, or a `Lead` or a `Wait` on the way to it.
#[pymethods]
impl View {
    /// The view with the `tags` option laid over it, for `get` and `get_many`.
    pub fn tagged(&self, tags: &Object<'_>) -> PyResult<Self> {
        Ok(self.over(tags.py(), operations::tagged(&self.cache, tags)?.into_owned()))
    }

    fn lookup<'py>(
        view: Bound<'py, Self>,
        key: &Object<'py>,
        tags: &Object<'py>,
        blocking: bool,
        private: bool,
    ) -> PyResult<Object<'py>> {
        let item = Item::new(template::key_text(key)?, tags::read(tags)?, None);
        Lookup::of_item(&view, item).read_through(view.py(), blocking, private)
    }

    /// `batch` holds `(id, (key, variant), tags)` for distinct ids. The result maps ids to values.
    fn lookup_many<'py>(
        view: Bound<'py, Self>,
        batch: Vec<BatchItem<'py>>,
        blocking: bool,
        private: bool,
    ) -> PyResult<Object<'py>> {
        let mut seen = HashSet::with_capacity_and_hasher(batch.len(), Default::default());
        let items = batch.iter().map(|(id, (key, variant), tags)| {
            let (key, variant) = (template::key_text(key)?, variant.as_bytes());
            if !seen.insert((key, variant)) {
                return Err(Error::shared_key(key)).or_raise(view.py());
            }
            Ok(Item::new(key, tags::read(tags)?, Some(id.clone_ref(view.py()))).with_variant(variant.into()))
        });
        let lookup = Lookup::new(&view, items.collect::<PyResult<_>>()?, Returns::Batch);
        lookup.read_through(view.py(), blocking, private)
    }

    fn get<'py>(view: Bound<'py, Self>, key: &Object<'py>, default: Py<PyAny>) -> PyResult<Object<'py>> {
        let py = view.py();
        let key = template::key_text(key)?;
        if let Some(value) = view.get().ticketed_outside_fetch(py, key, TagsId::NONE)? {
            return Ok(value);
        }
        let item = Item::new(key, Vec::new(), None);
        Lookup::new(&view, [item].into(), Returns::One(default)).read(py)
    }

    fn get_many<'py>(view: Bound<'py, Self>, keys: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let items = keys.iter().map(|key| {
            let id = Some(key.clone().unbind());
            Ok(Item::new(template::key_text(key)?, Vec::new(), id))
        });
        Lookup::new(&view, items.collect::<PyResult<_>>()?, Returns::Many).read(view.py())
    }

    fn set<'py>(&self, key: &Object<'py>, value: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (cache, value) = (operations::tagged(&self.cache, tags)?, self.codec.get().encode(value)?);
        operations::begin_operation(key.py(), cache.set(template::key_text(key)?, value))
    }

    fn set_many<'py>(&self, pairs: Vec<(Object<'py>, Object<'py>)>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let pairs = pairs.iter();
        let pairs = pairs.map(|(key, value)| Ok((template::key_text(key)?.into(), self.codec.get().encode(value)?)));
        let pairs = pairs.collect::<PyResult<_>>()?;
        operations::begin_operation(tags.py(), operations::tagged(&self.cache, tags)?.set_many(pairs))
    }

    fn add<'py>(&self, key: &Object<'py>, value: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (cache, value) = (operations::tagged(&self.cache, tags)?, self.codec.get().encode(value)?);
        operations::begin_operation(key.py(), cache.add(template::key_text(key)?, value))
    }

    fn incr<'py>(&self, key: &Object<'py>, delta: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (cache, delta) = (operations::tagged(&self.cache, tags)?, operations::delta(delta)?);
        operations::begin_operation(key.py(), cache.incr(template::key_text(key)?, delta))
    }

    /// Gives `None` if the key is missing.
    fn incr_existing<'py>(&self, key: &Object<'py>, delta: &Object<'py>) -> PyResult<Object<'py>> {
        let delta = operations::delta(delta)?;
        let count = self.cache.incr_existing(template::key_text(key)?, delta);
        operations::begin_operation(key.py(), count)
    }

    fn touch<'py>(&self, key: &Object<'py>) -> PyResult<Object<'py>> {
        operations::begin_operation(key.py(), self.cache.touch(template::key_text(key)?))
    }

    /// Gives whether Redis has confirmed it, and how many of the keys existed.
    fn delete_many<'py>(&self, py: Python<'py>, keys: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let keys = keys.iter().map(template::key_text);
        let deleted = self.cache.delete_many(&keys.collect::<PyResult<Vec<_>>>()?);
        operations::begin_operation(py, deleted.map(|d| (d.confirmed, d.existed)))
    }

    /// Each of `groups` is a tag or a collection of them.
    fn invalidate_tags<'py>(&self, py: Python<'py>, groups: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        operations::begin_operation(py, self.cache.invalidate_tags(&tags::read_groups(&groups)?))
    }

    fn clear<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        operations::begin_operation(py, self.cache.clear())
    }

    fn flush<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        operations::begin_operation(py, self.cache.flush().map(|()| None::<bool>))
    }

    fn close<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let closed = self.cache.close().map(|()| None::<bool>);
        self.table.get().empty(py);
        operations::begin_operation(py, closed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)?;
        visit.call(&self.codec)
    }
}

impl Fastcall for View {
    const NAME: &'static CStr = c"hit";

    /// Takes a key and the fetcher. Gives the key's value if a ticket serves it, else `...`.
    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, arguments: &[Object<'py>]) -> Fallible<Object<'py>> {
        let [key, fetcher] = arguments else {
            return Err(PyTypeError::new_err("hit takes a key and a fetcher").into());
        };
        let key = template::key_text(key)?.as_bytes();
        if fetch::may_hit(fetcher)? { self.hit(py, key, TagsId::NONE, None) } else { Ok(py.Ellipsis().into_bound(py)) }
    }
}

impl View {
    pub fn new(cache: Cache, table: Py<TicketTable>, codec: Py<Codec>, share: bool) -> Self {
        Self {
            variant_id: cache.variant(),
            options: cache.options_id() ^ codec.as_ptr() as u64 ^ u64::from(share),
            cache,
            table,
            codec,
            share,
        }
    }

    /// The view of the entries that calls with this variant have. See `keys.rs`.
    pub fn with_variant(&self, py: Python<'_>, variant: &[u8]) -> Self {
        self.over(py, self.cache.with_variant(variant))
    }

    fn over(&self, py: Python<'_>, cache: Cache) -> Self {
        Self::new(cache, self.table.clone_ref(py), self.codec.clone_ref(py), self.share)
    }

    /// The whole of a hit, after which `packed` are a shortcut to it. Gives `...` if the call has to go to
    /// the core, where a cached `...` is found too. The caller must not be inside a fetcher.
    #[inline(always)]
    pub fn hit<'py>(
        &self,
        py: Python<'py>,
        key: &[u8],
        tags: TagsId,
        packed: Option<&PackedArguments>,
    ) -> Fallible<Object<'py>> {
        match self.held(py, key, tags, packed) {
            Some(held) => self.serve(held),
            None => Ok(py.Ellipsis().into_bound(py)),
        }
    }

    /// A caller's value of what the table has given.
    #[inline(always)]
    pub fn serve<'py>(&self, held: Object<'py>) -> Fallible<Object<'py>> {
        match exactly::<Decoded>(&held) {
            Some(decoded) => Ok(decoded.get().value(held.py(), self.share, None)?),
            None => Ok(held),
        }
    }

    /// The key's value, if a ticket serves it. The caller must not be inside a fetcher.
    pub fn ticketed(&self, py: Python<'_>, key: &[u8], tags: TagsId) -> PyResult<Option<Found>> {
        let Some(held) = self.held(py, key, tags, None) else { return Ok(None) };
        let Some(decoded) = exactly::<Decoded>(&held).map(Bound::get) else {
            return Ok(Some(Found { value: held.unbind(), is_omitted: false }));
        };
        Ok(Some(Found { value: decoded.value(py, self.share, None)?.unbind(), is_omitted: decoded.is_omitted }))
    }

    /// As `ticketed`, for any caller.
    pub fn ticketed_outside_fetch<'py>(
        &self,
        py: Python<'py>,
        key: &str,
        tags: TagsId,
    ) -> PyResult<Option<Object<'py>>> {
        let found = if fetch::is_inside(py)? { None } else { self.ticketed(py, key.as_bytes(), tags)? };
        Ok(found.map(|found| found.value.into_bound(py)))
    }

    /// Makes a caller's value of what the core answered, and keeps what later callers can use.
    /// `owned` is the value, if this call has fetched it.
    pub fn accept_entry(
        &self,
        py: Python<'_>,
        key: &str,
        tags: TagsId,
        entry: Entry,
        owned: Option<OwnedValue>,
        is_waiter: bool,
    ) -> PyResult<Py<PyAny>> {
        let (table, variant_key) = (self.table.get(), self.variant_key(key.as_bytes()));
        let held = table.decoded(py, variant_key, &entry).filter(|held| held.get().codec.is(&self.codec));
        if let Some(held) =
            held.as_ref().filter(|_| is_waiter && table.has_ticket(py, &self.cache, variant_key, self.reader_id(tags)))
        {
            // An earlier caller of the herd has seen to the ticket.
            return held.get().value(py, self.share, owned).map(Bound::unbind);
        }
        let is_alone = held.is_none() && table.waiters(py, variant_key) == usize::from(is_waiter);
        let known_weight = owned.as_ref().map(|owned| weight(key, owned.bytes_kept(self.share)));
        let early = is_alone.then(|| self.cache.ticket(key, &entry, known_weight.unwrap_or(0)));
        if let Some(None) = early {
            // Nobody else will use it, so there is nothing to plan or weigh.
            let value = owned.map_or_else(|| self.codec.get().decode(py, &entry), |owned| owned.into_value(py));
            return value.map(Bound::unbind);
        }
        let decoded = held.map_or_else(|| Py::new(py, Decoded::new(self.codec.clone_ref(py), entry.clone())), Ok)?;
        let value = decoded.get().value(py, self.share, owned)?.unbind();
        // The held entry will not do here: only the answer says which tags this reader has.
        let weighed = || self.cache.ticket(key, &entry, weight(key, decoded.get().bytes()));
        let ticket = early.filter(|_| known_weight.is_some()).unwrap_or_else(weighed);
        self.hold(py, key, tags, decoded, ticket);
        Ok(value)
    }

    #[inline]
    pub fn variant_key<'a>(&self, key: &'a [u8]) -> VariantKey<'a> {
        let variant_id = self.variant_id;
        VariantKey { variant_id, key }
    }

    /// Which of a key's tickets serves this view's calls with these tags.
    #[inline(always)]
    fn reader_id(&self, tags: TagsId) -> u64 {
        self.options ^ tags.0
    }

    /// The caller's value, or else its `Decoded`, if a ticket serves the key.
    #[inline(always)]
    fn held<'py>(
        &self,
        py: Python<'py>,
        key: &[u8],
        tags: TagsId,
        packed: Option<&PackedArguments>,
    ) -> Option<Object<'py>> {
        match self.table.get().hit(py, &self.cache, self.variant_key(key), self.reader_id(tags), packed)? {
            TableRead::Valid(held) => Some(held),
            TableRead::Invalid(decoded) => attached(py, || self.renew(key, tags, decoded)),
        }
    }

    #[inline(never)]
    fn renew<'py>(&self, key: &[u8], tags: TagsId, decoded: Bound<'py, Decoded>) -> Option<Object<'py>> {
        // Only a full lookup forwards the core's logs.
        let key = str::from_utf8(key).ok().filter(|_| !self.cache.has_logs())?;
        let ticket = self.cache.renew(key, decoded.get().entry.id(), weight(key, decoded.get().bytes()))?;
        self.hold(decoded.py(), key, tags, decoded.clone().unbind(), Some(ticket));
        self.table.get().drop_released(decoded.py(), &self.cache);
        Some(decoded.into_any())
    }

    fn hold(&self, py: Python<'_>, key: &str, tags: TagsId, decoded: Py<Decoded>, ticket: Option<Ticket>) {
        let ready = decoded.get().ready(self.share).filter(|_| !decoded.get().is_omitted);
        let issued =
            ticket.map(|ticket| IssuedTicket::new(self.reader_id(tags), ticket, ready.map(|r| r.clone_ref(py))));
        self.table.get().hold(py, &self.cache, self.variant_key(key.as_bytes()), decoded, issued);
    }
}

/// What the table takes to hold a value, which counts in `max_memory`.
fn weight(key: &str, decoded_bytes: usize) -> usize {
    ROW_BYTES + key.len() + decoded_bytes
}
