//! A decorated function's calls: from its arguments to a hit, or to a first step, in one native call.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::buffer::Buffer;
use crate::fastcall::Fastcall;
use crate::fetch;
use crate::host::Object;
use crate::keys::Template;
use crate::lookup::Lookup;
use crate::raised::Fallible;
use crate::view::View;
use crate::words::Words;

#[pyclass(frozen, module = "herdgate._native")]
pub struct Site {
    view: Py<View>,
    key: Py<Template>,
    /// Tells its shortcuts from other sites'.
    serial: u32,
}

#[pymethods]
impl Site {
    #[new]
    fn new(view: Py<View>, key: Py<Template>) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self { view, key, serial: MADE.fetch_add(1, Relaxed) }
    }

    /// As `View.lookup`, for what `Template.render` takes. `arguments` are for the fetcher.
    fn lookup<'py>(
        &self,
        fields: &Object<'py>,
        tags: &Object<'py>,
        blocking: bool,
        private: bool,
        arguments: Py<PyTuple>,
    ) -> PyResult<Object<'py>> {
        let mut lookup = Lookup::of_key(self.view.bind(fields.py()), self.key.get().render(fields)?, tags)?;
        lookup.arguments = Some(arguments);
        lookup.read_through(fields.py(), blocking, private)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)
    }
}

impl Fastcall for Site {
    const NAME: &'static CStr = c"hit";

    /// The value for the key's fields if a ticket serves it, else `...`.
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
        let (template, mut key) = (self.key.get(), Buffer::default());
        template.write(fields, &mut key)?;
        // An argument that has changed meanwhile would leave a shortcut to another's value.
        let mut again = Words::new(self.serial);
        let words = words.filter(|words| again.write(fields, template.typed).is_some() && again == **words);
        self.view.get().hit(py, &key, words)
    }
}
