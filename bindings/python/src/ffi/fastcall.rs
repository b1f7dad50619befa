//! Methods that CPython calls directly. Through PyO3's own wrappers a shared hit takes 70% longer.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::{PyClass, ffi};

use crate::ffi::objects::Object;

/// A class's one method that takes its arguments by position.
pub trait Fastcall: PyClass<Frozen = True> + Sync {
    const NAME: &'static CStr;

    /// Runs the method. Code that may drop a `Py` or a `PyErr` must run inside [`attached`].
    fn call<'py>(&self, py: Python<'py>, arguments: &[Object<'py>]) -> PyResult<Object<'py>>;
}

/// Adds the method to its class.
pub fn install<T: Fastcall>(py: Python<'_>) -> PyResult<()> {
    let (class, name) = (py.get_type::<T>(), <T as Fastcall>::NAME);
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: name.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFast: enter::<T> },
        ml_flags: ffi::METH_FASTCALL,
        ml_doc: null_mut(),
    }));
    // SAFETY: the thread is attached, and the definition is never freed. The result is a new
    // reference, or null with an exception set.
    let method = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition)) };
    class.setattr(name, method?)
}

/// Runs `work` with PyO3 aware that the thread is attached. Otherwise PyO3 queues each drop until its next own call,
/// which a process that only hits never makes.
pub fn attached<T>(_attached: Python<'_>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the token shows that the interpreter is running, and that this thread is attached to it.
    unsafe { Python::attach_unchecked(|_| work()) }
}

/// # Safety
///
/// Only CPython may call this, as the `METH_FASTCALL` method that `install` has added to `T`.
unsafe extern "C" fn enter<T: Fastcall>(
    receiver: *mut ffi::PyObject,
    arguments: *mut *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
) -> *mut ffi::PyObject {
    // SAFETY: CPython calls a method on an attached thread.
    let py = unsafe { Python::assume_attached() };
    // SAFETY: the caller keeps the receiver alive, and the descriptor has checked its class.
    let receiver = unsafe { Borrowed::from_ptr(py, receiver).cast_unchecked::<T>() };
    let arguments = match count {
        0 => &[],
        // SAFETY: these are `count` objects that the caller keeps alive, and a `Bound` is a
        // transparent pointer to one.
        _ => unsafe { std::slice::from_raw_parts(arguments.cast::<Object<'_>>(), count as usize) },
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| receiver.get().call(py, arguments)));
    match outcome.unwrap_or_else(|_| Err(PanicException::new_err("herdgate panicked"))) {
        Ok(value) => value.into_ptr(),
        Err(error) => {
            attached(py, || error.restore(py));
            null_mut()
        }
    }
}
