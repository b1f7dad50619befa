//! A decorated function's hit path: from its arguments to its value in one native call.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::host::Object;
use crate::keys::{KeyBytes, Template};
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

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)
    }
}
