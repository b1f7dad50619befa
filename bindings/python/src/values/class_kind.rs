//! Tells the planner how to copy an object that is not a built-in container. `_values/copying.py` sorts the classes.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

use crate::ffi::objects::{self, Object, exactly};

pub enum ClassKind<'py> {
    /// It is immutable, holds none of the user's objects, and is on every allowlist.
    Standard,
    /// Copies may share it.
    Shared,
    /// It is an empty instance with the attributes of these names.
    Attributes(Bound<'py, PyTuple>),
    /// Its pickling hooks may say how to rebuild it.
    Transparent,
    /// Only its codec can rebuild it.
    Opaque,
}

impl<'py> ClassKind<'py> {
    /// Returns the kind of a value. This may run Python code, though only for the first object of a class.
    pub fn of(value: &Object<'py>) -> PyResult<Self> {
        static CLASS_KIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let kind = CLASS_KIND.import(value.py(), "herdgate._values.copying", "class_kind")?;
        let kind = objects::call(kind, (value.get_type(),))?;
        if let Some(names) = exactly::<PyTuple>(&kind) {
            return Ok(Self::Attributes(names.clone()));
        }
        Ok(match kind.extract::<u8>()? {
            0 => Self::Standard,
            1 => Self::of_datetime(value)?,
            2 => Self::Shared,
            3 => Self::Transparent,
            _ => Self::Opaque,
        })
    }

    /// A `datetime` or a `time` is standard only if it has no zone or a fixed one.
    fn of_datetime(value: &Object<'_>) -> PyResult<Self> {
        static FIXED_ZONE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let zone = value.getattr(intern!(value.py(), "tzinfo"))?;
        let is_fixed =
            zone.is_none() || zone.is_exact_instance(FIXED_ZONE.import(value.py(), "datetime", "timezone")?);
        Ok(if is_fixed { Self::Standard } else { Self::Shared })
    }
}
