//! Structs that come with their own size, so that a release can add fields at the end.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::slice;

use crate::types::error::herdgate_status::{self, *};
use crate::types::error::{Result, herdgate_error};

/// Follows the size in a struct that its `_init` function has filled. A size alone could come from an
/// initialiser list, whose zeroes would all be taken for settings.
pub(crate) const STAMP: usize = 0x4845_5244;
/// No release will come near this: a larger size is an uninitialised field.
const LARGEST_SIZE: usize = 4096;

/// A struct whose later fields are valid, and unset, when they are all zeroes.
pub(crate) trait Versioned: Sized {
    /// This is its size in the first release that had it.
    const FIRST_SIZE: usize = size_of::<Self>();
}

/// Fills the caller's struct of `size` bytes, with zeroes where a newer header has more fields.
///
/// # Safety
/// `place` is NULL, or aligned and valid for `size` bytes.
pub(crate) unsafe fn write<T: Versioned>(place: *mut T, size: usize, value: T) -> herdgate_status {
    if place.is_null() {
        return HERDGATE_NULL_ARGUMENT;
    }
    if !is_size_of::<T>(size) {
        return HERDGATE_INVALID_OPTION;
    }
    let value = ManuallyDrop::new(value);
    // SAFETY: the caller's promise, and no more than `size` bytes are written.
    unsafe {
        place.cast::<u8>().write_bytes(0, size);
        place.cast::<u8>().copy_from((&raw const value).cast(), size.min(size_of::<T>()));
    }
    HERDGATE_OK
}

/// Copies the caller's struct. One from an older header passes, and one from a newer header while its further
/// fields are unset.
///
/// # Safety
/// `source` is aligned, and begins with two `usize`s. If the second is [`STAMP`], the first is its size.
pub(crate) unsafe fn read<T: Versioned>(source: *const T, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    let [size, stamp] = unsafe { source.cast::<[usize; 2]>().read() };
    if stamp != STAMP || !is_size_of::<T>(size) {
        let message = format!(
            "`{name}` is not initialised: call herdgate_{name}_init(&{name}, sizeof {name}), then assign its fields"
        );
        return Err(herdgate_error::new(HERDGATE_INVALID_OPTION, &message));
    }
    let (mut known, shared) = (MaybeUninit::<T>::zeroed(), size.min(size_of::<T>()));
    // SAFETY: the caller's promise covers `size` bytes, and the fields that it lacks are valid as zeroes.
    let (known, newer) = unsafe {
        known.as_mut_ptr().cast::<u8>().copy_from(source.cast(), shared);
        (known.assume_init(), slice::from_raw_parts(source.cast::<u8>().add(shared), size - shared))
    };
    if newer.iter().any(|&byte| byte != 0) {
        let version = env!("CARGO_PKG_VERSION");
        let message = format!("`{name}` sets a field that libherdgate {version} does not have: upgrade the library");
        return Err(herdgate_error::new(HERDGATE_INVALID_OPTION, &message));
    }
    Ok(known)
}

fn is_size_of<T: Versioned>(size: usize) -> bool {
    (T::FIRST_SIZE..=LARGEST_SIZE).contains(&size)
}
