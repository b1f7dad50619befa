//! The few places where PyO3's safe API is not enough.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyDict, PyInt, PyList, PySet, PyString, PyTuple};
use pyo3::{PyTypeInfo, ffi};

pub type Object<'py> = Bound<'py, PyAny>;

/// Calls a function that may run Python code.
///
/// While the interpreter exits, CPython ends a daemon thread by unwinding it, which aborts the
/// process if it reaches PyO3's frames. Such a thread is parked instead, as CPython 3.14 does.
pub fn call<'py, A>(function: &Object<'py>, arguments: A) -> PyResult<Object<'py>>
where
    A: IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
{
    let py = function.py();
    let arguments = arguments.into_pyobject(py).map_err(Into::into)?;
    let park = ParkOnUnwind;
    // SAFETY: the thread is attached, and both objects are alive for the call.
    let result = unsafe { call_object(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(park);
    // SAFETY: the result is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

/// `object.__getattribute__`, which is twice as quick as `getattr` on a class that has `__getattr__`.
#[inline]
pub fn attribute<'py>(object: &Object<'py>, name: &Py<PyString>) -> PyResult<Object<'py>> {
    // SAFETY: the thread is attached, and both objects are alive for the call. The result is a new
    // reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(object.py(), ffi::PyObject_GenericGetAttr(object.as_ptr(), name.as_ptr())) }
}

/// `object.__setattr__`, which frozen classes cannot override.
pub fn set_attribute(object: &Object<'_>, name: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
    // SAFETY: the thread is attached, and all three objects are alive for the call.
    match unsafe { ffi::PyObject_GenericSetAttr(object.as_ptr(), name.as_ptr(), value.as_ptr()) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(object.py())),
    }
}

/// `set.copy`, which hashes nothing again.
pub fn copy_set<'py>(set: &Bound<'py, PySet>) -> PyResult<Object<'py>> {
    // SAFETY: the thread is attached. The result is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(set.py(), ffi::PySet_New(set.as_ptr())) }
}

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

/// How many references there are to the object.
#[inline]
pub fn references(object: &Object<'_>) -> isize {
    // SAFETY: the object is alive.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

/// A dict's items. PyO3's iterator would panic if another thread changed the dict meanwhile.
#[inline]
pub fn items<'py>(dict: &Bound<'py, PyDict>) -> impl Iterator<Item = (Object<'py>, Object<'py>)> {
    let (py, mut position) = (dict.py(), 0);
    std::iter::from_fn(move || {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: the thread is attached and the dict locked. `PyDict_Next` checks the position
        // each time, and its borrowed references are owned before anything else can run.
        with_critical_section(dict, || unsafe {
            let found = ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut value) != 0;
            found.then(|| (Bound::from_borrowed_ptr(py, key), Bound::from_borrowed_ptr(py, value)))
        })
    })
}

/// The number, if it fits. `extract` would build an exception for one that does not.
#[inline]
pub fn small_integer(number: &Bound<'_, PyInt>) -> Option<i64> {
    let mut overflow = 0;
    // SAFETY: the thread is attached, and the call cannot fail for an `int`.
    let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(number.as_ptr(), &mut overflow) };
    (overflow == 0).then_some(value)
}

/// The object as a `T`, unless it is of another class or of a subclass.
#[inline]
pub fn exactly<'a, 'py, T: PyTypeInfo>(object: &'a Object<'py>) -> Option<&'a Bound<'py, T>> {
    // SAFETY: the class has just been checked. `cast_exact` would also build an error to discard.
    (object.is_exact_instance_of::<T>()).then(|| unsafe { object.cast_unchecked() })
}

/// Takes one of this crate's locks. None is held while Python code runs or an object is freed,
/// since a finaliser may use the cache.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "C-unwind" {
    #[link_name = "PyObject_CallObject"]
    fn call_object(function: *mut ffi::PyObject, args: *mut ffi::PyObject) -> *mut ffi::PyObject;
}

struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}
