//! Hints that bring objects into the processor's cache.
//!
//! They assume where CPython keeps a container's pointer to its items. That pointer is never
//! followed, so on another layout they are only of no use.
#![allow(unsafe_code)]

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySet};

const LINE: usize = 64;

#[inline(always)]
pub fn object(object: &Py<PyAny>) {
    lines::<2>(object.as_ptr().cast());
}

/// The reference count of the object with this address.
#[inline(always)]
pub fn count_at(address: usize) {
    lines::<1>(std::ptr::without_provenance(address));
}

/// No other thread may be changing the container, here and below.
#[inline(always)]
pub fn list_items(list: &Py<PyList>) {
    // SAFETY: a list has a length and a pointer to its items.
    lines::<1>(unsafe { field(list.as_ptr(), 1) });
}

#[inline(always)]
pub fn dict_items(dict: &Py<PyDict>) {
    // SAFETY: a dict has a length, a tag, and pointers to its keys and its values.
    lines::<4>(unsafe { field(dict.as_ptr(), 2) });
}

#[inline(always)]
pub fn set_items(set: &Py<PySet>) {
    // SAFETY: a set has two counts, a mask and a pointer to its table.
    lines::<3>(unsafe { field(set.as_ptr(), 3) });
}

/// The object must have more than `index` words after its header.
#[inline(always)]
unsafe fn field(object: *const PyObject, index: usize) -> *const u8 {
    // SAFETY: the word is within the object, which is alive.
    unsafe { object.add(1).cast::<*const u8>().add(index).read() }
}

#[inline(always)]
fn lines<const COUNT: usize>(start: *const u8) {
    for _address in (0..COUNT).map(|line| start.wrapping_add(line * LINE)) {
        // SAFETY: every x86-64 has the instruction, and it takes any address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
        }
    }
}
