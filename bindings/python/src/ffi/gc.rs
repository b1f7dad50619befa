//! Keeps the garbage collector out of copying and decoding, where it would take most of a large value's time.

use std::sync::OnceLock;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::ffi::objects::Object;

/// Hides a private list or dict from the garbage collector. If it is part of a cycle, that leaks.
pub fn untrack(container: &Object<'_>) {
    debug_assert!(container.is_exact_instance_of::<PyList>() || container.is_exact_instance_of::<PyDict>());
    // SAFETY: the thread is attached. Both classes support collection, and may be untracked twice.
    unsafe { ffi::PyObject_GC_UnTrack(container.as_ptr().cast()) }
}

/// Holds off the garbage collector while it lives, for work that makes many containers and no garbage.
///
/// From Python 3.12 the collector never interrupts native code anyway. No Python code may run
/// meanwhile, or another thread could find the collector disabled.
pub struct CollectorPause<'py>(Python<'py>);

impl<'py> CollectorPause<'py> {
    #[inline]
    pub fn new(py: Python<'py>) -> Option<Self> {
        static INTERRUPTS: OnceLock<bool> = OnceLock::new();
        let interrupts = *INTERRUPTS.get_or_init(|| py.version_info() < (3, 12));
        // SAFETY: the thread is attached.
        (interrupts && unsafe { ffi::PyGC_Disable() } == 1).then(|| Self(py))
    }
}

impl Drop for CollectorPause<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the thread is attached, as the token shows.
        unsafe { ffi::PyGC_Enable() };
    }
}
