//! The cache under one set of options: the hit path, and how an entry becomes a caller's value.

use herdgate::{Cache, Entry, Ticket};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::codec::{Codec, Fresh, is_omitted};
use crate::decoded::Decoded;
use crate::fastcall::declared;
use crate::fetch;
use crate::host::Object;
use crate::lookup::{Answer, Item, Lookup};
use crate::table::{HELD_BYTES, Pass, Place, Served, Table};
use crate::{keys, operations, settings};

#[pyclass(frozen, module = "herdgate._native")]
pub struct View {
    pub cache: Cache,
    pub table: Py<Table>,
    pub codec: Py<Codec>,
    share: bool,
    variant: u64,
    /// Which tickets serve this view. Two codecs may have one name, yet build different classes.
    options: u64,
}

/// One caller's value of an entry.
pub struct Found {
    pub value: Py<PyAny>,
    /// Whether a batch leaves it out.
    pub is_omitted: bool,
}

/// Every method returns a step: its result, or a `Lead` or a `Wait` on the way to it.
#[pymethods]
impl View {
    fn lookup<'py>(
        view: Bound<'py, Self>,
        key: &Object<'py>,
        tags: &Object<'py>,
        blocking: bool,
        private: bool,
    ) -> PyResult<Object<'py>> {
        Lookup::of_key(&view, keys::spelled(key)?, tags)?.read_through(view.py(), blocking, private)
    }

    /// `batch` holds `(id, key, tags)` for distinct keys. The result maps ids to values.
    fn lookup_many<'py>(
        view: Bound<'py, Self>,
        batch: Vec<(Py<PyAny>, Object<'py>, Object<'py>)>,
        blocking: bool,
        private: bool,
    ) -> PyResult<Object<'py>> {
        let items = batch.into_iter().map(|(id, key, tags)| {
            let tags = settings::tags(&tags)?;
            Ok(Item::new(keys::spelled(&key)?, tags, Some(id)))
        });
        let lookup = Lookup::new(&view, items.collect::<PyResult<_>>()?, Answer::Batch);
        lookup.read_through(view.py(), blocking, private)
    }

    fn get<'py>(view: Bound<'py, Self>, key: &Object<'py>, default: Py<PyAny>) -> PyResult<Object<'py>> {
        let py = view.py();
        let key = keys::spelled(key)?;
        let value = view.get().hit(py, key.as_bytes())?;
        if !value.is(py.Ellipsis()) {
            return Ok(value);
        }
        let item = Item::new(key, Vec::new(), None);
        Lookup::new(&view, [item].into(), Answer::One(default)).read(py)
    }

    fn get_many<'py>(view: Bound<'py, Self>, keys: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let items = keys.iter().map(|key| {
            let id = Some(key.clone().unbind());
            Ok(Item::new(keys::spelled(key)?, Vec::new(), id))
        });
        Lookup::new(&view, items.collect::<PyResult<_>>()?, Answer::Many).read(view.py())
    }

    fn set<'py>(&self, key: &Object<'py>, value: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (cache, value) = (operations::tagged(&self.cache, tags)?, self.codec.get().pack(value)?);
        operations::reply(key.py(), cache.set(keys::spelled(key)?, value))
    }

    fn set_many<'py>(&self, pairs: Vec<(Object<'py>, Object<'py>)>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let pairs = pairs.iter();
        let pairs = pairs.map(|(key, value)| Ok((keys::spelled(key)?.into(), self.codec.get().pack(value)?)));
        let pairs = pairs.collect::<PyResult<_>>()?;
        operations::reply(tags.py(), operations::tagged(&self.cache, tags)?.set_many(pairs))
    }

    fn add<'py>(&self, key: &Object<'py>, value: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (cache, value) = (operations::tagged(&self.cache, tags)?, self.codec.get().pack(value)?);
        operations::reply(key.py(), cache.add(keys::spelled(key)?, value))
    }

    fn incr<'py>(&self, key: &Object<'py>, delta: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (cache, delta) = (operations::tagged(&self.cache, tags)?, operations::delta(delta)?);
        operations::reply(key.py(), cache.incr(keys::spelled(key)?, delta))
    }

    /// Gives `None` if the key is missing.
    fn incr_existing<'py>(&self, key: &Object<'py>, delta: &Object<'py>) -> PyResult<Object<'py>> {
        let delta = operations::delta(delta)?;
        let count = self.cache.incr_existing(keys::spelled(key)?, delta);
        operations::reply(key.py(), count)
    }

    fn touch<'py>(&self, key: &Object<'py>) -> PyResult<Object<'py>> {
        operations::reply(key.py(), self.cache.touch(keys::spelled(key)?))
    }

    /// Gives whether Redis has confirmed it, and how many of the keys existed.
    fn delete_many<'py>(&self, py: Python<'py>, keys: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let keys = keys.iter().map(keys::spelled);
        let deleted = self.cache.delete_many(&keys.collect::<PyResult<Vec<_>>>()?);
        operations::reply(py, deleted.map(|d| (d.confirmed, d.existed)))
    }

    /// Each of `groups` is a tag or a collection of them.
    fn invalidate_tags<'py>(&self, py: Python<'py>, groups: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let groups = groups.iter().map(settings::required_tags);
        let tags = groups.collect::<PyResult<Vec<_>>>()?.concat();
        operations::reply(py, self.cache.invalidate_tags(&tags))
    }

    fn clear<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        operations::reply(py, self.cache.clear())
    }

    fn flush<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        operations::reply(py, self.cache.flush().map(|()| None::<bool>))
    }

    fn close<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let closed = self.cache.close().map(|()| None::<bool>);
        self.table.get().empty(py);
        operations::reply(py, closed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)?;
        visit.call(&self.codec)
    }
}

impl View {
    pub fn new(cache: Cache, table: Py<Table>, codec: Py<Codec>, share: bool) -> Self {
        Self {
            variant: cache.variant(),
            options: cache.options_id() ^ codec.as_ptr() as u64 ^ u64::from(share),
            cache,
            table,
            codec,
            share,
        }
    }

    /// The whole of a hit. Gives `...` if the call has to go to the core, where a
    /// cached `...` is found too.
    #[inline(always)]
    pub fn hit<'py>(&self, py: Python<'py>, key: &[u8]) -> PyResult<Object<'py>> {
        let found = if fetch::parent(py)?.is_some() { None } else { self.ticketed(py, key)? };
        Ok(found.map_or_else(|| py.Ellipsis(), |found| found.value).into_bound(py))
    }

    /// The key's value, if a ticket serves it. The caller must not be inside a fetcher.
    #[inline(always)]
    pub fn ticketed(&self, py: Python<'_>, key: &[u8]) -> PyResult<Option<Found>> {
        match self.table.get().hit(py, &self.cache, self.place(key), self.options) {
            Some(Served::Ready(value)) => Ok(Some(Found { value: value.unbind(), is_omitted: false })),
            Some(Served::Decoded(decoded)) => declared(py, || self.found(&decoded).map(Some)),
            Some(Served::Lapsed(decoded)) => declared(py, || self.renew(key, decoded)),
            None => Ok(None),
        }
    }

    /// Makes a caller's value of what the core answered, and keeps what later callers can use.
    /// `fresh` is the value, if this call has fetched it.
    pub fn admit(
        &self,
        py: Python<'_>,
        key: &str,
        entry: Entry,
        fresh: Option<Fresh>,
        is_waiter: bool,
    ) -> PyResult<Py<PyAny>> {
        let (table, place) = (self.table.get(), self.place(key.as_bytes()));
        let held = table.decoded(py, place, &entry).filter(|held| held.get().codec.is(&self.codec));
        let is_alone = held.is_none() && table.waiters(py, place) == usize::from(is_waiter);
        if is_alone && self.cache.ticket(key, &entry, 0).is_none() {
            // Nobody else will use it, so there is nothing to plan or weigh.
            return fresh.map_or_else(|| self.codec.get().open(py, &entry).map(Bound::unbind), |fresh| Ok(fresh.value));
        }
        let decoded = held.map_or_else(|| Py::new(py, Decoded::new(self.codec.clone_ref(py), entry.clone())), Ok)?;
        let value = decoded.get().value(py, self.share, fresh)?.unbind();
        let ticket = self.cache.ticket(key, &entry, weight(key, decoded.get()));
        self.hold(py, key, decoded, ticket);
        Ok(value)
    }

    #[inline]
    pub fn place<'a>(&self, key: &'a [u8]) -> Place<'a> {
        let variant = self.variant;
        Place { variant, key }
    }

    fn found(&self, decoded: &Bound<'_, Decoded>) -> PyResult<Found> {
        let value = decoded.get().value(decoded.py(), self.share, None)?.unbind();
        Ok(Found { value, is_omitted: is_omitted(&decoded.get().entry) })
    }

    fn renew(&self, key: &[u8], decoded: Bound<'_, Decoded>) -> PyResult<Option<Found>> {
        // Only a full lookup forwards the core's logs.
        let Some(key) = str::from_utf8(key).ok().filter(|_| !self.cache.has_logs()) else { return Ok(None) };
        let Some(ticket) = self.cache.renew(key, decoded.get().entry.id(), weight(key, decoded.get())) else {
            return Ok(None);
        };
        self.hold(decoded.py(), key, decoded.clone().unbind(), Some(ticket));
        self.found(&decoded).map(Some)
    }

    fn hold(&self, py: Python<'_>, key: &str, decoded: Py<Decoded>, ticket: Option<Ticket>) {
        let ready = decoded.get().ready(self.share).filter(|_| !is_omitted(&decoded.get().entry));
        let pass = ticket.map(|ticket| Pass { options: self.options, ticket, ready: ready.map(|r| r.clone_ref(py)) });
        self.table.get().hold(py, &self.cache, self.place(key.as_bytes()), decoded, pass);
    }
}

/// What the table takes to hold a value, which counts in `max_memory`.
fn weight(key: &str, decoded: &Decoded) -> usize {
    HELD_BYTES + key.len() + decoded.bytes()
}
