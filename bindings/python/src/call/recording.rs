//! A recording collects the cached calls that a request makes before its response is looked up.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::call::fetch::{self, Fetch, Running};
use crate::errors::OrRaise;
use crate::ffi::objects::lock;
use crate::hit::view::View;

/// Stands as the current fetch of its context, from its creation until `end`. It is native because every GET makes one.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Recording {
    fetch: Py<Fetch>,
    /// The fetch that was current before.
    outer: Option<Py<Fetch>>,
    running: Mutex<Option<Running>>,
}

#[pymethods]
impl Recording {
    #[new]
    fn new(py: Python<'_>, view: Py<View>) -> PyResult<Self> {
        let core = view.get().cache.record_reads().or_raise(py)?;
        let (fetch, outer) = (Py::new(py, Fetch::new(&core, view))?, fetch::current(py)?.map(Bound::unbind));
        fetch::set_current(py, Some(&fetch))?;
        Ok(Self { fetch, outer, running: Mutex::new(Some(Running::new())) })
    }

    #[getter]
    fn running(&self) -> bool {
        self.fetch.get().core.is_running()
    }

    /// Makes a fetch's result inherit from the recorded calls.
    fn add_to(&self, fetch: &Fetch) {
        fetch.core.include(&self.fetch.get().core);
    }

    /// Stops recording. This may be called again, also in a copy of the context.
    fn end(&self, py: Python<'_>) -> PyResult<()> {
        let running = lock(&self.running).take();
        if running.is_some() {
            // The whole request may have been made by a fetcher.
            if let Some(outer) = self.outer.as_ref().map(Py::get).filter(|outer| outer.core.is_running()) {
                self.add_to(outer);
            }
            self.fetch.get().core.end_recording();
        }
        if fetch::current(py)?.is_some_and(|current| current.is(&self.fetch)) {
            fetch::set_current(py, self.outer.as_ref())?;
        }
        Ok(())
    }
}
