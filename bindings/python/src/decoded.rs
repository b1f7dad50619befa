//! An entry's decoded forms: the one object for `share` callers, and the plan for the others' copies.
//! Each is made when a caller first needs it, and shares nothing mutable with the other.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use herdgate::Entry;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::codec::{Codec, Fresh};
use crate::host::Object;
use crate::plan::Plan;
use crate::planner::Planned;

#[pyclass(frozen, module = "herdgate._native")]
pub struct Decoded {
    pub codec: Py<Codec>,
    pub entry: Entry,
    shared: OnceLock<Py<PyAny>>,
    /// If it has no plan, each copy is decoded anew.
    copies: OnceLock<Planned>,
    bytes: AtomicUsize,
}

impl Decoded {
    pub fn new(codec: Py<Codec>, entry: Entry) -> Self {
        Self { codec, entry, shared: OnceLock::new(), copies: OnceLock::new(), bytes: AtomicUsize::new(0) }
    }

    /// A caller's value. `fresh` spares a decoding, if the form that it needs is yet to be made.
    pub fn value<'py>(&self, py: Python<'py>, share: bool, fresh: Option<Fresh>) -> PyResult<Object<'py>> {
        if let Some(value) = self.ready(share) {
            return Ok(value.bind(py).clone());
        }
        if share {
            let Fresh { value, bytes } = fresh.map_or_else(|| self.codec.get().open_weighed(py, &self.entry), Ok)?;
            return Ok(self.keep(&self.shared, value, bytes).bind(py).clone());
        }
        let planned = match self.copies.get() {
            Some(planned) => planned,
            None => self.plan(py, fresh)?,
        };
        planned.copy(py).unwrap_or_else(|| self.codec.get().open(py, &self.entry))
    }

    /// The object to give a caller, if that takes no work.
    #[inline]
    pub fn ready(&self, share: bool) -> Option<&Py<PyAny>> {
        match (self.shared.get(), self.copies.get()) {
            (Some(shared), _) if share => Some(shared),
            (_, Some(Planned { plan: Some(Plan::Shared(immutable)), .. })) => Some(immutable),
            _ => None,
        }
    }

    /// Roughly the memory that this holds.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn plan(&self, py: Python<'_>, fresh: Option<Fresh>) -> PyResult<&Planned> {
        let codec = self.codec.get();
        let original = fresh.map_or_else(|| codec.open(py, &self.entry), |fresh| Ok(fresh.value.into_bound(py)))?;
        let planned = codec.plan(&original, &self.entry)?;
        planned.hide(py);
        let bytes = if planned.plan.is_some() { planned.bytes } else { 0 };
        Ok(self.keep(&self.copies, planned, bytes))
    }

    /// Another thread may have been quicker, and then its form stays.
    fn keep<'a, T>(&self, place: &'a OnceLock<T>, form: T, bytes: usize) -> &'a T {
        place.get_or_init(|| {
            self.bytes.fetch_add(bytes, Relaxed);
            form
        })
    }
}

#[pymethods]
impl Decoded {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.codec)?;
        visit.call(self.shared.get())?;
        self.copies.get().map_or(Ok(()), |planned| planned.traverse(visit))
    }
}
