//! A fetcher's context, and how a call finds the fetch that it is made inside.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use herdgate::Dialect;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyTuple};

use crate::errors::OrRaise;
use crate::ffi::objects::{self, Object};
use crate::hit::view::View;
use crate::keys::tags::named_setting;

/// The number of running fetchers and recordings. While it is zero, a hit need not read the context variable.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// The fetch that a fetcher is running for. `herdgate.current_fetch()` gives it.
#[pyclass(frozen, module = "herdgate")]
pub struct Fetch {
    pub view: Py<View>,
    pub core: herdgate::Fetch,
    fails_alone: AtomicBool,
    checks: PyOnceLock<Py<PyDict>>,
    /// A `moment` that was taken as the fetch began.
    #[pyo3(get, name = "_began")]
    began: u64,
}

#[pymethods]
impl Fetch {
    /// Seconds until the fetch's deadline.
    #[getter]
    fn remaining(&self) -> f64 {
        self.core.remaining().as_secs_f64()
    }

    /// A copy of the value that is being refreshed. `None` on a first fetch or after an invalidation.
    #[getter]
    fn previous<'py>(&self, py: Python<'py>) -> PyResult<Option<Object<'py>>> {
        let Some(entry) = self.core.previous() else {
            return Ok(None);
        };
        match self.view.get().codec.get().decode(py, &entry) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_instance_of::<PyException>(py) => Ok(None),
            Err(interrupt) => Err(interrupt),
        }
    }

    /// Whether the fetch has yet to end.
    #[getter]
    fn running(&self) -> bool {
        self.core.is_running()
    }

    /// Whether the outcome goes to this fetch's own caller only.
    #[getter]
    fn private(&self, py: Python<'_>) -> bool {
        self.core.is_private() || self.fails_a_check(py)
    }

    /// Maps objects to functions of them. If one returns true when the fetcher ends, the fetch is private.
    #[getter(_checks)]
    fn checks<'py>(&self, py: Python<'py>) -> &Bound<'py, PyDict> {
        self.checks.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
    }

    /// Sets the `ttl`, `stale` or `stale_if_error` that the result is stored with, or adds `tags`.
    #[pyo3(signature = (**options))]
    fn set(&self, py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        for (name, value) in options.into_iter().flatten() {
            let name = name.extract()?;
            self.core.set(name, named_setting(name, &value)?, Dialect::Python).or_raise(py)?;
        }
        Ok(())
    }

    /// Keeps the outcome to this caller: nothing is stored, and waiters run their own fetchers.
    fn make_private(&self) {
        self.core.make_private();
    }

    /// Keeps a failure to this caller: waiters then take over, one at a time.
    fn fail_alone(&self) {
        self.fails_alone.store(true, Relaxed);
    }

    /// Says that the fetcher reads from a snapshot that may be as old as the `moment`.
    #[pyo3(name = "_read_as_of")]
    fn read_as_of(&self, moment: u64) {
        self.core.read_as_of(moment);
    }

    /// Says that the fetcher may use the rows that the fetch or recording around it has loaded.
    #[pyo3(name = "_use_rows_of")]
    fn use_rows_of(&self, outer: &Self) {
        self.core.use_rows_of(&outer.core, outer.began);
    }

    /// Whether this only records the cached calls that are made before a response's fetch.
    #[getter(_is_recording)]
    fn is_recording(&self) -> bool {
        self.core.is_recording()
    }
}

impl Fetch {
    pub fn new(core: &herdgate::Fetch, view: Py<View>) -> Self {
        Self {
            view,
            core: core.clone(),
            fails_alone: AtomicBool::new(false),
            checks: PyOnceLock::new(),
            began: moment(),
        }
    }

    /// Runs the checks for the last time, and lets go of their objects.
    pub fn finish_checks(&self, py: Python<'_>) {
        if self.fails_a_check(py) {
            self.core.make_private();
        }
        if let Some(checks) = self.checks.get(py) {
            checks.bind(py).clear();
        }
    }

    /// Runs the `checks`. One that raises counts as failed.
    fn fails_a_check(&self, py: Python<'_>) -> bool {
        let Some(checks) = self.checks.get(py) else { return false };
        let fails = |pair: Object<'_>| pair.get_item(1)?.call1((pair.get_item(0)?,))?.is_truthy();
        checks.bind(py).items().iter().any(|pair| fails(pair).unwrap_or(true))
    }

    /// Tells the core if the exception is the origin's answer. A check that raises counts as "no".
    pub fn note_exception(&self, exception: &Object<'_>) {
        let py = exception.py();
        let passes = |check: Object<'_>| check.call1((exception,))?.is_truthy();
        if exception.is_instance(self.view.get().final_errors.bind(py)).unwrap_or(false)
            || final_when(py).iter().any(|check| passes(check).unwrap_or(false))
        {
            self.core.make_failure_final();
        }
    }

    pub fn fails_alone(&self) -> bool {
        self.fails_alone.load(Relaxed)
    }
}

/// Returns a point in this process's order of events. Take one before a database's snapshot can begin.
#[pyfunction]
pub fn moment() -> u64 {
    herdgate::moment()
}

/// Counts a fetcher for as long as it may be running.
pub struct Running(());

impl Running {
    pub fn new() -> Self {
        RUNNING.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Relaxed);
    }
}

/// Returns the fetch that the caller runs inside.
#[inline]
pub fn parent(py: Python<'_>) -> PyResult<Option<herdgate::Fetch>> {
    if RUNNING.load(Relaxed) == 0 { Ok(None) } else { running_here(py) }
}

/// Returns whether the caller runs inside a fetch. Such a call skips tickets, so that the fetch inherits from it.
#[inline(always)]
pub fn is_inside(py: Python<'_>) -> PyResult<bool> {
    Ok(RUNNING.load(Relaxed) != 0 && running_here(py)?.is_some())
}

/// Returns whether a ticket may serve a call, which it may unless the call is private or inside a fetch.
#[inline(always)]
pub fn may_hit(fetcher: &Object<'_>) -> PyResult<bool> {
    let checks = private_when(fetcher.py());
    Ok(!is_inside(fetcher.py())? && (checks.is_empty() || !is_private(checks, fetcher)?))
}

/// Returns the list of checks that make a call private. `_run/fetch.py` describes them.
#[inline(always)]
pub fn private_when(py: Python<'_>) -> &Bound<'_, PyList> {
    static CHECKS: PyOnceLock<Py<PyList>> = PyOnceLock::new();
    CHECKS.get_or_init(py, || PyList::empty(py).unbind()).bind(py)
}

/// Returns the list of checks that make an exception final. `_run/fetch.py` describes them.
pub fn final_when(py: Python<'_>) -> &Bound<'_, PyList> {
    static CHECKS: PyOnceLock<Py<PyList>> = PyOnceLock::new();
    CHECKS.get_or_init(py, || PyList::empty(py).unbind()).bind(py)
}

fn is_private<'py>(checks: &Bound<'py, PyList>, fetcher: &Object<'py>) -> PyResult<bool> {
    static NO_KEYWORDS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = checks.py();
    let keywords = NO_KEYWORDS.get_or_init(py, || PyDict::new(py).unbind());
    let arguments = (fetcher, PyTuple::empty(py), keywords).into_pyobject(py)?;
    for check in checks {
        if objects::call(&check, arguments.clone())?.is_truthy()? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn running_here(py: Python<'_>) -> PyResult<Option<herdgate::Fetch>> {
    // A task that a fetcher started keeps the context after the fetch has ended.
    Ok(current(py)?.filter(|fetch| fetch.get().running()).map(|fetch| fetch.get().core.clone()))
}

/// Returns the value of the context [`variable`].
pub fn current(py: Python<'_>) -> PyResult<Option<Bound<'_, Fetch>>> {
    static GET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let get = GET.get_or_try_init(py, || variable(py)?.getattr(py, "get"))?;
    Ok(get.bind(py).call0()?.extract()?)
}

/// Sets the context [`variable`].
pub fn set_current(py: Python<'_>, fetch: Option<&Py<Fetch>>) -> PyResult<()> {
    static SET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    SET.get_or_try_init(py, || variable(py)?.getattr(py, "set"))?.call1(py, (fetch,)).map(drop)
}

/// Returns the context variable that holds a running fetcher's `Fetch`.
pub fn variable(py: Python<'_>) -> PyResult<&Py<PyAny>> {
    static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    VARIABLE.get_or_try_init(py, || {
        let class = py.import("contextvars")?.getattr("ContextVar")?;
        let default = [("default", py.None())].into_py_dict(py)?;
        Ok(class.call(("herdgate.fetch",), Some(&default))?.unbind())
    })
}
