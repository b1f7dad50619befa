//! A lock for the hit path. Under the GIL it needs no atomic operation, which saves a tenth of a shared hit.

use std::ops::{Deref, DerefMut};

use pyo3::PyVisit;
use pyo3::prelude::*;

/// No Python code may run and no object be freed while it is held.
#[derive(Default)]
pub struct GilLock<T> {
    #[cfg(not(Py_GIL_DISABLED))]
    state: std::cell::RefCell<T>,
    #[cfg(Py_GIL_DISABLED)]
    state: std::sync::Mutex<T>,
}

// SAFETY: each method takes a proof that this thread has the GIL, and its guard cannot outlive that
// proof or be sent to another thread. If the GIL is released meanwhile, the cell's count still
// changes only under it, and refuses a second borrower.
#[cfg(not(Py_GIL_DISABLED))]
unsafe impl<T: Send> Sync for GilLock<T> {}

impl<T> GilLock<T> {
    #[inline(always)]
    pub fn lock<'a>(&'a self, _attached: Python<'a>) -> impl DerefMut<Target = T> {
        #[cfg(not(Py_GIL_DISABLED))]
        return self.state.borrow_mut();
        #[cfg(Py_GIL_DISABLED)]
        return crate::ffi::objects::lock(&self.state);
    }

    /// Takes the lock if it is free. This is for the garbage collector, which must not wait.
    pub fn try_lock<'a>(&'a self, _collecting: PyVisit<'a>) -> Option<impl Deref<Target = T>> {
        #[cfg(not(Py_GIL_DISABLED))]
        return self.state.try_borrow_mut().ok();
        #[cfg(Py_GIL_DISABLED)]
        return self.state.try_lock().ok();
    }
}
