//! A decorated function's calls: from its arguments to a hit, or to a first step, in one native call.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::fastcall::{Fastcall, declared};
use crate::fetch;
use crate::host::Object;
use crate::keys::{Key, Template};
use crate::lookup::{Item, Lookup};
use crate::raised::Fallible;
use crate::tags::TagsId;
use crate::view::View;
use crate::words::Words;

/// A call's *fields* are those of its key, and then any others that its tags need.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Site {
    view: Py<View>,
    key: Py<Template>,
    /// Each with the positions of its own fields among the call's.
    tags: Vec<(Py<Template>, Vec<usize>)>,
    /// Tells its shortcuts from other sites'.
    serial: u32,
}

#[pymethods]
impl Site {
    #[new]
    fn new(view: Py<View>, key: Py<Template>, tags: Vec<(Py<Template>, Vec<usize>)>) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self { view, key, tags, serial: MADE.fetch_add(1, Relaxed) }
    }

    /// As `View.lookup`, for a call's fields. `arguments` are for the fetcher.
    fn lookup<'py>(
        &self,
        fields: &Bound<'py, PyTuple>,
        blocking: bool,
        private: bool,
        arguments: Py<PyTuple>,
    ) -> PyResult<Object<'py>> {
        let values: SmallVec<[Object<'_>; 4]> = fields.iter().collect();
        let key = self.key(&values)?;
        let tags = self.tags(&values).map(|tag| Ok(tag?.as_str().into())).collect::<PyResult<_>>()?;
        let item = Item::new(key.as_str(), tags, None).distinguished(key.distinction);
        let mut lookup = Lookup::of_item(self.view.bind(fields.py()), item);
        lookup.arguments = Some(arguments);
        lookup.read_through(fields.py(), blocking, private)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)
    }
}

impl Fastcall for Site {
    const NAME: &'static CStr = c"hit";

    /// The value for a call's fields if a ticket serves it, else `...`.
    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, fields: &[Object<'py>]) -> Fallible<Object<'py>> {
        if fetch::is_inside(py)? {
            return Ok(py.Ellipsis().into_bound(py));
        }
        let (view, mut words) = (self.view.get(), Words::new(self.serial));
        if words.write(fields, self.key.get().typed).is_none() {
            return self.by_key(py, fields, None);
        }
        match view.table.get().shortcut(py, &view.cache, &words) {
            Some(held) => view.serve(held),
            None => self.by_key(py, fields, Some(&words)),
        }
    }
}

impl Site {
    #[inline(never)]
    fn by_key<'py>(&self, py: Python<'py>, fields: &[Object<'py>], words: Option<&Words>) -> Fallible<Object<'py>> {
        let (key, mut tags) = (self.key(fields)?, TagsId::NONE);
        for tag in self.tags(fields) {
            tags.add(&tag?.text);
        }
        // An argument that has changed meanwhile would leave a shortcut to another's value.
        let mut again = Words::new(self.serial);
        let words = words.filter(|words| again.write(fields, self.key.get().typed).is_some() && again == **words);
        if key.distinction.is_empty() {
            return self.view.get().hit(py, &key.text, tags, words);
        }
        declared(py, || self.view.get().variant(py, &key.distinction).hit(py, &key.text, tags, words))
    }

    #[inline(always)]
    fn key(&self, fields: &[Object<'_>]) -> PyResult<Key> {
        let template = self.key.get();
        template.write(fields.get(..template.field_count()).unwrap_or(fields))
    }

    fn tags(&self, fields: &[Object<'_>]) -> impl Iterator<Item = PyResult<Key>> {
        self.tags.iter().map(|(template, positions)| {
            let values: SmallVec<[_; 4]> = positions.iter().filter_map(|at| fields.get(*at).cloned()).collect();
            template.get().write_tag(&values)
        })
    }
}
