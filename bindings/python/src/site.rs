//! A decorated function's calls: from its arguments to a hit, or to a first step, in one native call.

use std::ffi::CStr;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::buffer::Buffer;
use crate::fastcall::Fastcall;
use crate::host::Object;
use crate::keys::Template;
use crate::lookup::Lookup;
use crate::view::View;

#[pyclass(frozen, module = "herdgate._native")]
pub struct Site {
    view: Py<View>,
    key: Py<Template>,
}

#[pymethods]
impl Site {
    #[new]
    fn new(view: Py<View>, key: Py<Template>) -> Self {
        Self { view, key }
    }

    /// As `View.lookup`, for what `Template.render` takes.
    fn lookup<'py>(
        &self,
        fields: &Object<'py>,
        tags: &Object<'py>,
        blocking: bool,
        private: bool,
    ) -> PyResult<Object<'py>> {
        Lookup::of_key(self.view.bind(fields.py()), &self.key.get().render(fields)?, tags)?.read_through(
            fields.py(),
            blocking,
            private,
        )
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)
    }
}

impl Fastcall for Site {
    const NAME: &'static CStr = c"hit";

    /// The value for the key's fields if a ticket serves it, else `...`.
    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, fields: &[Object<'py>]) -> PyResult<Object<'py>> {
        let mut key = Buffer::default();
        self.key.get().write(fields, &mut key)?;
        self.view.get().hit(py, &key)
    }
}
