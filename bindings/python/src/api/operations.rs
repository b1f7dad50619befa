//! The methods of a `View`, one for each operation of the cache.

use std::borrow::Cow;
use std::ffi::CStr;

use foldhash::HashSet;
use herdgate::{Cache, Error, Options};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes};
use pyo3::{PyTraverseError, PyVisit};

use crate::call::fetch;
use crate::call::lookup::{Item, Lookup, Next, Returns};
use crate::call::steps::{wait_for_reply, wait_for_write};
use crate::call::trace::Trace;
use crate::errors::{InvalidValue, OrRaise, class_name};
use crate::ffi::fastcall::Fastcall;
use crate::ffi::objects::Object;
use crate::hit::view::{View, miss};
use crate::keys::key::key_text;
use crate::keys::tags::{self, TagsId};

/// A batch's id, its key and variant, and its tags.
type BatchItem<'py> = (Py<PyAny>, (Object<'py>, Bound<'py, PyBytes>), Object<'py>);

/// Every operation returns a step: its result, or a `Lead` or a `Wait` on the way to it.
#[pymethods]
impl View {
    /// Returns the view with the `tags` option laid over it, for `get` and `get_many`.
    pub fn tagged(&self, tags: &Object<'_>) -> PyResult<Self> {
        Ok(self.with_cache(tags.py(), with_tags(&self.cache, tags)?.into_owned()))
    }

    /// Returns the view whose read-through calls fetch now.
    fn refreshing(&self, py: Python<'_>) -> Self {
        self.with_cache(py, self.cache.refreshing())
    }

    /// Begins a read-through call for a key that `hit` has missed.
    fn lookup(
        view: Bound<'_, Self>,
        key: &Object<'_>,
        tags: &Object<'_>,
        blocking: bool,
        private: bool,
    ) -> PyResult<Next> {
        let item = Item::new(key_text(key)?, tags::read(tags)?, None);
        Lookup::of_item(&view, item).read_through(view.py(), blocking, private)
    }

    /// Begins a read-through call for distinct ids, whose result maps ids to values.
    fn lookup_many(view: Bound<'_, Self>, batch: Vec<BatchItem<'_>>, blocking: bool, private: bool) -> PyResult<Next> {
        let (py, mut seen) = (view.py(), HashSet::default());
        let items = batch.iter().map(|(id, (key, variant), tags)| {
            let (key, variant) = (key_text(key)?, variant.as_bytes());
            if !seen.insert((key, variant)) {
                return Err(Error::shared_key(key)).or_raise(py);
            }
            Ok(Item::new(key, tags::read(tags)?, Some(id.clone_ref(py))).with_variant(variant.into()))
        });
        Lookup::new(&view, items.collect::<PyResult<_>>()?, Returns::ById).read_through(py, blocking, private)
    }

    fn get(view: Bound<'_, Self>, key: &Object<'_>, default: Py<PyAny>) -> PyResult<Next> {
        let (py, key) = (view.py(), key_text(key)?);
        if !fetch::is_inside(py)?
            && let Some(found) = view.get().find(py, key.as_bytes(), TagsId::NONE)?
        {
            return Ok(Next::Return(found.value));
        }
        Lookup::new(&view, [Item::new(key, Vec::new(), None)].into(), Returns::One(default)).read(py)
    }

    fn get_many(view: Bound<'_, Self>, keys: Vec<Object<'_>>) -> PyResult<Next> {
        let items = keys.iter().map(|key| Ok(Item::new(key_text(key)?, Vec::new(), Some(key.clone().unbind()))));
        Lookup::new(&view, items.collect::<PyResult<_>>()?, Returns::ByKey).read(view.py())
    }

    fn set<'py>(&self, key: &Object<'py>, value: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (py, key) = (key.py(), key_text(key)?);
        let (cache, value) = (with_tags(&self.cache, tags)?, self.codec.get().encode(value)?);
        wait_for_write(py, self.trace(py, "herdgate.set", &[key])?, cache.set(key, value), is_true)
    }

    fn set_many<'py>(&self, pairs: Vec<(Object<'py>, Object<'py>)>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let pairs = pairs.iter().map(|(key, value)| Ok((key_text(key)?.into(), self.codec.get().encode(value)?)));
        let (py, pairs) = (tags.py(), pairs.collect::<PyResult<_>>()?);
        wait_for_write(
            py,
            self.trace(py, "herdgate.set_many", &[])?,
            with_tags(&self.cache, tags)?.set_many(pairs),
            is_true,
        )
    }

    fn add<'py>(&self, key: &Object<'py>, value: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (py, key) = (key.py(), key_text(key)?);
        let (cache, value) = (with_tags(&self.cache, tags)?, self.codec.get().encode(value)?);
        wait_for_write(py, self.trace(py, "herdgate.add", &[key])?, cache.add(key, value), |_| true)
    }

    fn incr<'py>(&self, key: &Object<'py>, delta: &Object<'py>, tags: &Object<'py>) -> PyResult<Object<'py>> {
        let (py, key, delta, cache) = (key.py(), key_text(key)?, read_delta(delta)?, with_tags(&self.cache, tags)?);
        wait_for_write(py, self.trace(py, "herdgate.incr", &[key])?, cache.incr(key, delta), |_| true)
    }

    /// Like `incr`, but its result is `None` if the key is missing.
    fn incr_existing<'py>(&self, key: &Object<'py>, delta: &Object<'py>) -> PyResult<Object<'py>> {
        let (py, key, delta) = (key.py(), key_text(key)?, read_delta(delta)?);
        wait_for_write(py, self.trace(py, "herdgate.incr", &[key])?, self.cache.incr_existing(key, delta), |_| true)
    }

    fn touch<'py>(&self, key: &Object<'py>) -> PyResult<Object<'py>> {
        let (py, key) = (key.py(), key_text(key)?);
        wait_for_write(py, self.trace(py, "herdgate.touch", &[key])?, self.cache.touch(key), |_| true)
    }

    /// The result says whether Redis has confirmed the deletion, and how many of the keys existed.
    fn delete_many<'py>(&self, py: Python<'py>, keys: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let keys = keys.iter().map(key_text).collect::<PyResult<Vec<_>>>()?;
        let trace = self.trace(py, if keys.len() == 1 { "herdgate.delete" } else { "herdgate.delete_many" }, &keys)?;
        let deleted = self.cache.delete_many(&keys).map(|deleted| (deleted.confirmed, deleted.existed));
        wait_for_write(py, trace, deleted, |(confirmed, _)| *confirmed)
    }

    /// Each of `groups` is a tag or a collection of them.
    fn invalidate_tags<'py>(&self, py: Python<'py>, groups: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let trace = self.trace(py, "herdgate.invalidate_tags", &[])?;
        wait_for_write(py, trace, self.cache.invalidate_tags(&tags::read_groups(&groups)?), is_true)
    }

    fn expire<'py>(&self, key: &Object<'py>) -> PyResult<Object<'py>> {
        let (py, key) = (key.py(), key_text(key)?);
        wait_for_write(py, self.trace(py, "herdgate.expire", &[key])?, self.cache.expire(key), is_true)
    }

    fn expire_tags<'py>(&self, py: Python<'py>, groups: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let trace = self.trace(py, "herdgate.expire_tags", &[])?;
        wait_for_write(py, trace, self.cache.expire_tags(&tags::read_groups(&groups)?), is_true)
    }

    fn clear<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        wait_for_write(py, self.trace(py, "herdgate.clear", &[])?, self.cache.clear(), is_true)
    }

    #[getter]
    fn is_paused(&self) -> bool {
        self.cache.is_paused()
    }

    fn flush<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        wait_for_reply(py, self.cache.flush().map(|()| None::<bool>))
    }

    fn close<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let closed = self.cache.close().map(|()| None::<bool>);
        self.table.get().clear(py);
        wait_for_reply(py, closed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)?;
        visit.call(&self.final_errors)?;
        visit.call(&self.codec)
    }
}

impl View {
    fn trace(&self, py: Python<'_>, operation: &'static str, keys: &[&str]) -> PyResult<Option<Py<Trace>>> {
        Trace::of_operation(py, self, operation, if let [key] = keys { Some(key) } else { None })
    }
}

impl Fastcall for View {
    const NAME: &'static CStr = c"hit";

    /// Takes a key and the fetcher. Returns the key's value if a ticket serves it, or else `...`.
    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, arguments: &[Object<'py>]) -> PyResult<Object<'py>> {
        let [key, fetcher] = arguments else {
            return Err(PyTypeError::new_err("hit takes a key and a fetcher"));
        };
        let key = key_text(key)?.as_bytes();
        if fetch::may_hit(fetcher)? { self.hit(py, key, TagsId::NONE, None) } else { Ok(miss(py)) }
    }
}

fn is_true(confirmed: &bool) -> bool {
    *confirmed
}

/// Returns the cache with a call's `tags` option laid over it.
fn with_tags<'a>(cache: &'a Cache, tags: &Object<'_>) -> PyResult<Cow<'a, Cache>> {
    if tags.is_none() {
        return Ok(Cow::Borrowed(cache));
    }
    cache.with(&Options::new().tags(tags::read(tags)?)).map(Cow::Owned).or_raise(tags.py())
}

fn read_delta(delta: &Object<'_>) -> PyResult<i64> {
    match delta.extract() {
        Ok(number) if !delta.is_instance_of::<PyBool>() => Ok(number),
        _ => Err(InvalidValue::new_err(format!(
            "`delta` must be an int that fits 64 bits, and this {} is not one",
            class_name(delta)
        ))),
    }
}
