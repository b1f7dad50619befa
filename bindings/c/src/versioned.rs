//! Structs that begin with their own size, so that a release can add fields at the end.

use std::{ptr, slice};

use crate::error::herdgate_status::{self, *};
use crate::error::{Result, herdgate_error, report, required};

/// No release will come near this: a larger size is an uninitialised field.
const LARGEST_SIZE: usize = 4096;

/// Fills the caller's struct of `size` bytes, with zeroes where a newer header has more fields.
///
/// # Safety
/// `place` is NULL, or aligned and valid for `size` bytes.
pub(crate) unsafe fn write<T>(place: *mut T, size: usize, value: T) -> herdgate_status {
    report(None, || {
        let place = required(ptr::NonNull::new(place), "the struct")?;
        check_size::<T>(size, "the struct")?;
        // SAFETY: the caller's promise, and `size` is at least that of `T`.
        unsafe {
            place.cast::<u8>().write_bytes(0, size);
            place.write(value);
        }
        Ok(())
    })
}

/// Copies the caller's struct. One from a newer header passes while its further fields are unset.
///
/// # Safety
/// `source` is aligned, begins with its size as a `usize`, and is valid for that many bytes.
pub(crate) unsafe fn read<T>(source: *const T, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    let size = unsafe { source.cast::<usize>().read() };
    check_size::<T>(size, name)?;
    // SAFETY: the caller's promise, and `size` is at least that of `T`.
    let (known, newer) = unsafe {
        let newer = slice::from_raw_parts(source.add(1).cast::<u8>(), size - size_of::<T>());
        (source.read(), newer)
    };
    if newer.iter().any(|&byte| byte != 0) {
        let version = env!("CARGO_PKG_VERSION");
        let message = format!("`{name}` sets a field that libherdgate {version} does not have: upgrade the library");
        return Err(herdgate_error::new(HERDGATE_INVALID_OPTION, &message));
    }
    Ok(known)
}

fn check_size<T>(size: usize, name: &str) -> Result<()> {
    if (size_of::<T>()..=LARGEST_SIZE).contains(&size) {
        return Ok(());
    }
    let message = format!("`{name}` has a size of {size}: begin with herdgate_{name}_init(&x, sizeof x)");
    Err(herdgate_error::new(HERDGATE_INVALID_OPTION, &message))
}
