//! An identity says how the instances of a class are written into a key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};

use crate::ffi::objects::{self, Object};

/// `_keys/identity.py` makes one for each class.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Identity {
    /// A number that no other identity in the process has.
    pub serial: u64,
    pub name: String,
    pub parts: Parts,
    /// Returns an instance's plain text for a user's template, if it has one.
    pub text: Option<Py<PyAny>>,
    /// The class's own name, if it is a subclass whose instances have the keys of its standard base.
    pub subclass: Option<String>,
    /// Returns the equal built-in value that stands for an instance in a key, or else `None`.
    pub built_in: Option<Py<PyAny>>,
    /// Returns the row of an ORM's instance and the text of its variant, or `None` if it is not saved.
    pub saved: Option<Py<PyAny>>,
}

/// What identifies an instance: some of its attributes, or the result of a function.
#[derive(FromPyObject)]
pub enum Parts {
    Attributes(Vec<Py<PyString>>),
    Function(Py<PyAny>),
}

#[pymethods]
impl Identity {
    #[new]
    #[pyo3(signature = (name, parts, text=None, *, subclass=None, built_in=None, saved=None))]
    fn new(
        name: String,
        parts: Parts,
        text: Option<Py<PyAny>>,
        subclass: Option<String>,
        built_in: Option<Py<PyAny>>,
        saved: Option<Py<PyAny>>,
    ) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { serial: MADE.fetch_add(1, Relaxed), name, parts, text, subclass, built_in, saved }
    }
}

impl Identity {
    /// Returns the attributes that identify an instance, unless a function has to be called for that.
    pub fn attributes(&self, typed: bool) -> Option<&[Py<PyString>]> {
        match &self.parts {
            Parts::Attributes(names) if self.saved.is_none() && (typed || self.text.is_none()) => Some(names),
            _ => None,
        }
    }
}

/// Returns the `Identity` of the value's class, or `None`.
pub fn identity_of<'py>(value: &Object<'py>) -> PyResult<Object<'py>> {
    static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    static LEARN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, class) = (value.py(), value.get_type());
    match KNOWN.import(py, "herdgate._keys.identity", "known")?.get_item(&class)? {
        Some(identity) => Ok(identity),
        None => objects::call(LEARN.import(py, "herdgate._keys.identity", "learn")?, (class,)),
    }
}
