//! An error that takes no room, for the paths on which moving a `PyResult` about is a tenth of the time.

use pyo3::prelude::*;

/// Says that the thread's exception is set. It must reach CPython, or be taken with `into_error`.
pub struct Raised(());

pub type Fallible<T> = Result<T, Raised>;

impl Raised {
    #[cold]
    pub fn into_error(self, py: Python<'_>) -> PyErr {
        PyErr::fetch(py)
    }
}

impl<E: Into<PyErr>> From<E> for Raised {
    #[cold]
    fn from(error: E) -> Self {
        // SAFETY: only the interpreter calls this module, so it is running.
        unsafe { Python::attach_unchecked(|py| error.into().restore(py)) };
        Self(())
    }
}
