//! The cache under one set of options: the hit path, and how an entry becomes a caller's value.

use herdgate::{Cache, Entry};
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::codec::{Codec, Decoded};
use crate::fetch;
use crate::host::Object;
use crate::lookup::{Answer, Item, Lookup};
use crate::table::{HELD_BYTES, Place, Table};
use crate::{keys, operations, settings};

#[pyclass(frozen, module = "herdgate._native")]
pub struct View {
    pub cache: Cache,
    pub table: Py<Table>,
    pub codec: Py<Codec>,
    share: bool,
    /// Whether each value comes with its entry's age and remaining life.
    aged: bool,
    variant: u64,
    /// Which tickets serve this view. Two codecs may have one name, yet build different classes.
    options: u64,
}

/// A decoded entry, ready for a caller.
pub struct Found {
    pub entry: Entry,
    pub decoded: Py<Decoded>,
}

/// Every method but `aged` returns a step: its result, or a `Lead` or a `Wait` on the way to it.
#[pymethods]
impl View {
    /// This view, with `(value, age, remaining)` for each value. Times are seconds; `None` is forever.
    fn aged(&self, py: Python<'_>) -> Self {
        let (table, codec) = (self.table.clone_ref(py), self.codec.clone_ref(py));
        Self { aged: true, ..Self::new(self.cache.clone(), table, codec, self.share) }
    }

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
        let lookup = Lookup::new(&view, items.collect::<PyResult<_>>()?, Answer::Many);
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
        let (cache, value) = (operations::tagged(&self.cache, tags)?, self.encode(value)?);
        operations::reply(key.py(), cache.set(keys::spelled(key)?, value))
    }

    fn set_many<'py>(&self, pairs: Vec<(Object<'py>, Object<'py>)>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let pairs = pairs.iter();
        let pairs = pairs.map(|(key, value)| Ok((keys::spelled(key)?.into(), self.encode(value)?)));
        let pairs = pairs.collect::<PyResult<_>>()?;
        operations::reply(tags.py(), operations::tagged(&self.cache, tags)?.set_many(pairs))
    }

    fn add<'py>(&self, key: &Object<'py>, value: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (cache, value) = (operations::tagged(&self.cache, tags)?, self.encode(value)?);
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
        self.table.get().empty();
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
            options: cache.options_id() ^ codec.as_ptr() as u64,
            cache,
            table,
            codec,
            share,
            aged: false,
        }
    }

    /// The whole of a hit. Gives `...` if the call has to go to the core, where a
    /// cached `...` is found too.
    #[inline]
    pub fn hit<'py>(&self, py: Python<'py>, key: &[u8]) -> PyResult<Object<'py>> {
        enum Hit {
            Ready(Py<PyAny>),
            Copy(Py<Decoded>),
        }
        let miss = || Ok(py.Ellipsis().into_bound(py));
        if fetch::parent(py)?.is_some() {
            return miss();
        }
        if self.aged {
            let found = self.ticketed(py, key);
            return found.map_or_else(miss, |found| self.deliver(py, &found));
        }
        let hit = (self.table.get()).hit(&self.cache, self.place(key), self.options, |held| {
            match held.decoded.get().ready(self.share) {
                Some(value) => Hit::Ready(value.clone_ref(py)),
                None => Hit::Copy(held.decoded.clone_ref(py)),
            }
        });
        match hit {
            Some(Hit::Ready(value)) => Ok(value.into_bound(py)),
            Some(Hit::Copy(decoded)) => decoded.into_bound(py).get().value(py, self.share),
            None => miss(),
        }
    }

    pub fn ticketed(&self, py: Python<'_>, key: &[u8]) -> Option<Found> {
        (self.table.get()).hit(&self.cache, self.place(key), self.options, |held| Found {
            entry: held.entry.clone(),
            decoded: held.decoded.clone_ref(py),
        })
    }

    /// Decodes what the core answered, unless that is done already, and asks for a ticket.
    pub fn admit(&self, py: Python<'_>, item: &mut Item, entry: Entry, is_waiter: bool) -> PyResult<Found> {
        let (table, own) = (self.table.get(), item.take_own(py, &entry));
        let place = self.place(item.key.as_bytes());
        let held = table.decoded(py, place, &entry);
        let is_for_one_caller = || {
            self.codec.get().decodes_afresh()
                && table.waiters(place) == usize::from(is_waiter)
                && self.cache.ticket(&item.key, &entry, 0).is_none()
        };
        let decoded = match held.filter(|held| held.get().codec.is(&self.codec)).or(own) {
            Some(decoded) => decoded,
            None if is_for_one_caller() => {
                return Ok(Found { decoded: Decoded::for_one_caller(self.codec.bind(py), &entry)?, entry });
            }
            None => Decoded::from_entry(self.codec.bind(py), &entry)?,
        };
        if self.share {
            // Made now, so that the ticket counts it.
            decoded.get().value(py, true)?;
        }
        let bytes = HELD_BYTES + item.key.len() + decoded.get().bytes();
        let ticket = self.cache.ticket(&item.key, &entry, bytes);
        let ticket = ticket.map(|ticket| (self.options, ticket));
        let kept = decoded.clone_ref(py);
        table.hold(&self.cache, place, entry.clone(), kept, ticket);
        Ok(Found { entry, decoded })
    }

    pub fn deliver<'py>(&self, py: Python<'py>, found: &Found) -> PyResult<Object<'py>> {
        let value = found.decoded.get().value(py, self.share)?;
        if !self.aged {
            return Ok(value);
        }
        let age = self.cache.age(&found.entry).as_secs_f64();
        let remaining = self.cache.remaining(&found.entry);
        (value, age, remaining.map(|left| left.as_secs_f64())).into_bound_py_any(py)
    }

    #[inline]
    pub fn place<'a>(&self, key: &'a [u8]) -> Place<'a> {
        let variant = self.variant;
        Place { variant, key }
    }

    fn encode(&self, value: &Object<'_>) -> PyResult<herdgate::Value> {
        Ok(self.codec.get().payload(value)?.as_bytes().to_vec().into())
    }
}
