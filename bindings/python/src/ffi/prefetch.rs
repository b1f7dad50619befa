//! Brings a copy plan's templates into the processor's cache, which they have mostly left by their next hit.
//!
//! This assumes where CPython keeps a container's pointer to its items. That pointer is never
//! followed, so on another layout the hints are only useless.

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

const LINE_BYTES: usize = 64;

/// Prefetches the reference count of the object at an address, which need not be valid.
#[inline(always)]
pub fn reference_count(address: usize) {
    lines(std::ptr::without_provenance(address), 1);
}

#[inline(always)]
pub fn object(object: &Py<PyAny>) {
    lines(object.as_ptr().cast(), 2);
}

/// Prefetches a list's items. No other thread may be changing the list.
#[inline(always)]
pub fn list_items(list: &Py<PyList>) {
    // SAFETY: a list has a length and a pointer to its items.
    lines(unsafe { field(list.as_ptr(), 1) }, 1);
}

/// Prefetches a dict's table. No other thread may be changing the dict.
#[inline(always)]
pub fn dict_items(dict: &Py<PyDict>) {
    // SAFETY: a dict has a length, a tag, and pointers to its keys and its values.
    lines(unsafe { field(dict.as_ptr(), 2) }, 4);
}

/// # Safety
///
/// The object must be alive, and have more than `index` words after its header.
#[inline(always)]
unsafe fn field(object: *const PyObject, index: usize) -> *const u8 {
    // SAFETY: the word is within the object, as the caller has promised.
    unsafe { object.add(1).cast::<*const u8>().add(index).read() }
}

#[inline(always)]
fn lines(start: *const u8, count: usize) {
    for _address in (0..count).map(|line| start.wrapping_add(line * LINE_BYTES)) {
        // SAFETY: every x86-64 has the instruction, and it takes any address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
        }
    }
}
