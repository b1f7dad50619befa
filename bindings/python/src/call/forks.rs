//! Notices a fork that Python was not told of. uWSGI forks its workers so.

use herdgate::PerProcess;
use pyo3::prelude::*;

use crate::ffi::objects;

/// Runs the hooks of `_run/forks.py` at a process's first call, unless Python has run them.
#[inline]
pub fn notice(py: Python<'_>) -> PyResult<()> {
    static NOTICED: PerProcess<()> = PerProcess::new();
    if NOTICED.get().is_none() {
        objects::call(&py.import("herdgate._run.forks")?.getattr("notice_fork")?, ())?;
        NOTICED.get_or_make(|| ());
    }
    Ok(())
}
