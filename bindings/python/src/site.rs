//! A decorated function's calls: from its arguments to a hit, or to a first step, in one native call.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::host::Object;
use crate::keys::{KeyBytes, Template};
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

    /// The value for the key's fields if a ticket serves it, else `...`.
    fn hit<'py>(&self, fields: &Object<'py>) -> PyResult<Object<'py>> {
        let mut key = KeyBytes::new();
        self.key.get().write(fields, &mut key)?;
        self.view.get().hit(fields.py(), &key)
    }

    /// As `View.lookup`, for the key's fields.
    fn lookup<'py>(
        &self,
        fields: &Object<'py>,
        tags: &Object<'py>,
        blocking: bool,
        private: bool,
    ) -> PyResult<Object<'py>> {
        let (py, mut key) = (fields.py(), KeyBytes::new());
        self.key.get().write(fields, &mut key)?;
        Lookup::of_key(self.view.bind(py), &String::from_utf8_lossy(&key), tags)?.read_through(py, blocking, private)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)
    }
}
