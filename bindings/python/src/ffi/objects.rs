//! Safe wrappers for the calls on Python objects that PyO3 lacks.

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyDict, PyInt, PySet, PyString, PyTuple, PyType};
use pyo3::{PyTypeInfo, ffi, intern};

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

/// Returns whether this is a subinterpreter. PyO3 attaches a thread through
/// `PyGILState_Ensure`, which deadlocks in one.
pub fn is_in_subinterpreter(_attached: Python<'_>) -> bool {
    // SAFETY: the thread is attached, so it has an interpreter. The main one has the id 0.
    unsafe { ffi::PyInterpreterState_GetID(ffi::PyInterpreterState_Get()) != 0 }
}

/// Calls `object.__getattribute__`, which skips a class's own `__getattr__`.
#[inline]
pub fn attribute<'py>(object: &Object<'py>, name: &Py<PyString>) -> PyResult<Object<'py>> {
    // SAFETY: the thread is attached, and both objects are alive for the call. The result is a new
    // reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(object.py(), ffi::PyObject_GenericGetAttr(object.as_ptr(), name.as_ptr())) }
}

/// Calls `object.__setattr__`, which frozen classes cannot override.
pub fn set_attribute(object: &Object<'_>, name: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
    // SAFETY: the thread is attached, and all three objects are alive for the call.
    match unsafe { ffi::PyObject_GenericSetAttr(object.as_ptr(), name.as_ptr(), value.as_ptr()) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(object.py())),
    }
}

/// Copies a set without hashing its members again.
pub fn copy_set<'py>(set: &Bound<'py, PySet>) -> PyResult<Bound<'py, PySet>> {
    // SAFETY: the thread is attached. The result is a new set, or null with an exception set.
    unsafe { Ok(Bound::from_owned_ptr_or_err(set.py(), ffi::PySet_New(set.as_ptr()))?.cast_into_unchecked()) }
}

/// A class whose instances are made by `object.__new__`.
pub struct BareClass(Py<PyType>);

impl BareClass {
    /// Returns the class, if this is the call `object.__new__(class)`.
    pub fn made_by(make: &Object<'_>, arguments: &Bound<'_, PyTuple>) -> PyResult<Option<Self>> {
        let object = make.py().get_type::<PyAny>();
        if arguments.len() != 1 || !make.is(object.getattr(intern!(make.py(), "__new__"))?) {
            return Ok(None);
        }
        Ok(arguments.get_item(0)?.cast_into::<PyType>().ok().and_then(Self::of))
    }

    /// Returns `None` if the class has another constructor.
    pub fn of(class: Bound<'_, PyType>) -> Option<Self> {
        // SAFETY: the thread is attached, and every class has the slot.
        let constructor =
            |class: &Bound<'_, PyType>| unsafe { ffi::PyType_GetSlot(class.as_type_ptr(), ffi::Py_tp_new) };
        (constructor(&class) == constructor(&class.py().get_type::<PyAny>())).then(|| Self(class.unbind()))
    }

    /// Makes an instance with no attributes. `object.__new__` would also make room for a `__dict__` that is then replaced.
    #[inline]
    pub fn allocate<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        // SAFETY: the thread is attached. The class has no native constructor but `object`'s, so zeroed
        // memory is a valid instance. The result is a new reference, or null with an exception set.
        unsafe {
            Bound::from_owned_ptr_or_err(py, ffi::PyType_GenericNew(self.0.as_ptr().cast(), null_mut(), null_mut()))
        }
    }

    #[inline]
    pub fn as_any(&self) -> &Py<PyAny> {
        self.0.as_any()
    }
}

/// Returns the object's reference count.
#[inline]
pub fn references(object: &Object<'_>) -> isize {
    // SAFETY: the object is alive.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

/// Iterates over a dict. PyO3's iterator would panic if another thread changed the dict meanwhile.
#[inline]
pub fn items<'py>(dict: &Bound<'py, PyDict>) -> impl Iterator<Item = (Object<'py>, Object<'py>)> {
    let (py, mut position) = (dict.py(), 0);
    std::iter::from_fn(move || {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: the thread is attached and the dict locked, so both objects are alive until they are
        // owned. `PyDict_Next` checks the position each time.
        with_critical_section(dict, || unsafe {
            let found = ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut value) != 0;
            found.then(|| (Bound::from_borrowed_ptr(py, key), Bound::from_borrowed_ptr(py, value)))
        })
    })
}

/// Returns the number, if it fits. `extract` would build an exception for one that does not.
#[inline]
pub fn small_integer(number: &Bound<'_, PyInt>) -> Option<i64> {
    let mut overflow = 0;
    // SAFETY: the thread is attached, and the call cannot fail for an `int`.
    let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(number.as_ptr(), &mut overflow) };
    (overflow == 0).then_some(value)
}

/// Returns the object as a `T`, unless it is of another class or of a subclass.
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

// SAFETY: this is CPython's own signature. It is declared again only to allow unwinding.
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
