//! An entry's decoded forms: the one object for `share` callers, and the plan for the others' copies.
//! Each is made when a caller first needs it, and shares nothing mutable with the other.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use herdgate::Entry;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::ffi::fastcall::attached;
use crate::ffi::objects::Object;
use crate::values::codec::{Codec, OwnedValue, is_omitted};
use crate::values::plan::Plan;
use crate::values::planner::Planned;

#[pyclass(frozen, module = "herdgate._native")]
pub struct Decoded {
    pub codec: Py<Codec>,
    pub entry: Entry,
    shared: OnceLock<Py<PyAny>>,
    /// The copy plan. If the value cannot have one, each copy is decoded anew.
    copies: OnceLock<Planned>,
    bytes: AtomicUsize,
}

impl Decoded {
    pub fn new(codec: Py<Codec>, entry: Entry) -> Self {
        Self { codec, entry, shared: OnceLock::new(), copies: OnceLock::new(), bytes: AtomicUsize::new(0) }
    }

    /// Returns a caller's value. `owned` saves a decoding, if the form that it needs is yet to be made.
    #[inline]
    pub fn value<'py>(&self, py: Python<'py>, share: bool, owned: Option<OwnedValue>) -> PyResult<Object<'py>> {
        if let Some(value) = self.ready(share) {
            return Ok(value.bind(py).clone());
        }
        if !share && let Some(copy) = self.copies.get().and_then(|planned| planned.copy(py)) {
            return copy;
        }
        attached(py, || if share { self.make_shared(py, owned) } else { self.make_plan(py, owned) })
    }

    /// Returns a caller's value if it needs no copying, because it is shared or immutable.
    #[inline]
    pub fn ready(&self, share: bool) -> Option<&Py<PyAny>> {
        match (self.shared.get(), self.copies.get()) {
            (Some(shared), _) if share => Some(shared),
            (_, Some(Planned { plan: Some(Plan::Shared(immutable)), .. })) => Some(immutable),
            _ => None,
        }
    }

    pub fn is_omitted(&self) -> bool {
        is_omitted(&self.entry)
    }

    /// Estimates the memory that this holds.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn make_shared<'py>(&self, py: Python<'py>, owned: Option<OwnedValue>) -> PyResult<Object<'py>> {
        let (bytes, value) = match owned {
            Some(owned) => (owned.planned.bytes, owned.into_value(py)?),
            None => self.codec.get().decode_weighed(py, &self.entry)?,
        };
        Ok(self.keep(&self.shared, value.unbind(), bytes).bind(py).clone())
    }

    /// Returns a copy, and makes the plan for later copies unless that has been tried.
    fn make_plan<'py>(&self, py: Python<'py>, owned: Option<OwnedValue>) -> PyResult<Object<'py>> {
        let codec = self.codec.get();
        if self.copies.get().is_some() {
            return codec.decode(py, &self.entry);
        }
        let owned = owned.map_or_else(|| codec.decode_planned(py, &self.entry), Ok)?;
        let (bytes, OwnedValue { planned, decoded }) = (owned.bytes_kept(false), owned);
        planned.untrack(py);
        let planned = self.keep(&self.copies, planned, bytes);
        match decoded {
            Some(decoded) => Ok(decoded.into_bound(py)),
            None => planned.copy(py).unwrap_or_else(|| codec.decode(py, &self.entry)),
        }
    }

    /// Fills a cell and counts its memory. If another thread was quicker, that thread's form stays.
    fn keep<'a, T>(&self, cell: &'a OnceLock<T>, form: T, bytes: usize) -> &'a T {
        cell.get_or_init(|| {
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
