//! The few places where PyO3's safe API is not enough.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyDict, PyInt, PyList, PySet, PyString, PyTuple, PyType};
use pyo3::{PyTypeInfo, ffi, intern};

use crate::ffi::raised::Fallible;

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

/// PyO3 attaches a thread through `PyGILState_Ensure`, which deadlocks in a subinterpreter.
pub fn is_in_subinterpreter(_attached: Python<'_>) -> bool {
    // SAFETY: the thread is attached, so it has an interpreter. The main one has the id 0.
    unsafe { ffi::PyInterpreterState_GetID(ffi::PyInterpreterState_Get()) != 0 }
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

/// `dict.copy`. PyO3's own cannot be inlined, here and below.
#[inline(always)]
pub fn copy_dict<'py>(dict: &Bound<'py, PyDict>) -> Fallible<Bound<'py, PyDict>> {
    // SAFETY: the thread is attached. The result is a new dict, or null with an exception set.
    unsafe { Ok(Bound::from_owned_ptr_or_err(dict.py(), ffi::PyDict_Copy(dict.as_ptr()))?.cast_into_unchecked()) }
}

/// `dict[key] = value`.
#[inline(always)]
pub fn put(dict: &Bound<'_, PyDict>, key: &Object<'_>, value: &Object<'_>) -> Fallible<()> {
    // SAFETY: the thread is attached, and all three objects are alive for the call.
    match unsafe { ffi::PyDict_SetItem(dict.as_ptr(), key.as_ptr(), value.as_ptr()) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(dict.py()).into()),
    }
}

/// `set.copy`, which hashes nothing again.
pub fn copy_set<'py>(set: &Bound<'py, PySet>) -> PyResult<Bound<'py, PySet>> {
    // SAFETY: the thread is attached. The result is a new set, or null with an exception set.
    unsafe { Ok(Bound::from_owned_ptr_or_err(set.py(), ffi::PySet_New(set.as_ptr()))?.cast_into_unchecked()) }
}

/// A class whose instances are made by `object.__new__`.
pub struct BareClass(Py<PyType>);

impl BareClass {
    /// The class, if this is the call `object.__new__(class)`.
    pub fn made_by(make: &Object<'_>, arguments: &Bound<'_, PyTuple>) -> PyResult<Option<Self>> {
        let object = make.py().get_type::<PyAny>();
        if arguments.len() != 1 || !make.is(object.getattr(intern!(make.py(), "__new__"))?) {
            return Ok(None);
        }
        Ok(arguments.get_item(0)?.cast_into::<PyType>().ok().and_then(Self::of))
    }

    /// `None` if the class has another constructor.
    pub fn of(class: Bound<'_, PyType>) -> Option<Self> {
        // SAFETY: the thread is attached, and every class has the slot.
        let constructor =
            |class: &Bound<'_, PyType>| unsafe { ffi::PyType_GetSlot(class.as_type_ptr(), ffi::Py_tp_new) };
        (constructor(&class) == constructor(&class.py().get_type::<PyAny>())).then(|| Self(class.unbind()))
    }

    /// An instance with no attributes. `object.__new__` would also make room for a `__dict__` that is then replaced.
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

/// `None` if the text holds a lone surrogate. Unlike `to_str`, this is inlined and builds no error.
#[inline(always)]
pub fn utf8<'a>(text: &'a Bound<'_, PyString>) -> Option<&'a str> {
    let mut length = 0;
    // SAFETY: the thread is attached. The result is UTF-8 that lives as long as the text, or null
    // with an exception set.
    unsafe {
        let start = ffi::PyUnicode_AsUTF8AndSize(text.as_ptr(), &mut length);
        if start.is_null() {
            ffi::PyErr_Clear();
            return None;
        }
        Some(str::from_utf8_unchecked(std::slice::from_raw_parts(start.cast(), length as usize)))
    }
}

/// The length of a text, without `len`'s search for a method.
#[inline]
pub fn characters(text: &Bound<'_, PyString>) -> usize {
    // SAFETY: the thread is attached, and the call cannot fail for a `str`.
    unsafe { ffi::PyUnicode_GetLength(text.as_ptr()) as usize }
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
    // SAFETY: each item is owned before anything else can run.
    unsafe { glimpse_items(dict) }.map(|(key, value)| (Object::clone(&key), Object::clone(&value)))
}

/// An object that is sure to be alive only until Python code runs. Under the GIL that takes no
/// reference, which would be a third of the cost of a walk.
pub struct Glimpse<'py>(#[cfg(not(Py_GIL_DISABLED))] Borrowed<'py, 'py, PyAny>, #[cfg(Py_GIL_DISABLED)] Object<'py>);

impl<'py> std::ops::Deref for Glimpse<'py> {
    type Target = Object<'py>;

    #[inline(always)]
    fn deref(&self) -> &Object<'py> {
        &self.0
    }
}

impl<'py> Glimpse<'py> {
    #[inline(always)]
    unsafe fn of(py: Python<'py>, object: *mut ffi::PyObject) -> Self {
        // SAFETY: the object is alive now, and the caller uses it only while it stays so.
        let object = unsafe { Borrowed::from_ptr(py, object) };
        #[cfg(Py_GIL_DISABLED)]
        let object = object.to_owned();
        Self(object)
    }
}

/// An item must not be used once Python code has run or an object been freed.
#[inline(always)]
pub unsafe fn glimpse_items<'py>(dict: &Bound<'py, PyDict>) -> impl Iterator<Item = (Glimpse<'py>, Glimpse<'py>)> {
    let (py, mut position) = (dict.py(), 0);
    std::iter::from_fn(move || {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: the thread is attached and the dict locked. `PyDict_Next` checks the position each time.
        with_critical_section(dict, || unsafe {
            let found = ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut value) != 0;
            found.then(|| (Glimpse::of(py, key), Glimpse::of(py, value)))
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
