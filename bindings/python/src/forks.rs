//! Notices a fork that Python was not told of. uWSGI forks its workers so.

use herdgate::PerProcess;
use pyo3::prelude::*;

use crate::host;

/// Runs the hooks of `_forks.py` at a process's first call, unless Python has run them.
#[inline]
pub fn notice(py: Python<'_>) -> PyResult<()> {
    static NOTICED: PerProcess<()> = PerProcess::new();
    if NOTICED.get().is_none() {
        host::call(&py.import("herdgate._forks")?.getattr("notice_fork")?, ())?;
        NOTICED.get_or_make(|| ());
    }
    Ok(())
}
