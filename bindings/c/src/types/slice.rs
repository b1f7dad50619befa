//! Borrowed bytes, text and arrays that come from C.

use std::ffi::{CStr, c_char};
use std::{ptr, slice, str};

use herdgate::{Error, ErrorKind, Value};

use crate::types::error::{Result, herdgate_error};

/// Borrowed bytes, with no terminating NUL. Keys and tags are UTF-8; values are any bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct herdgate_slice {
    /// May be NULL if `len` is 0.
    data: *const c_char,
    len: usize,
}

/// A slice of a NUL-terminated string. NULL gives a slice that every function refuses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_str(text: *const c_char) -> herdgate_slice {
    // SAFETY: the header's contract.
    match unsafe { c_str(text) } {
        Some(text) => herdgate_slice::of(text.to_bytes()),
        None => herdgate_slice::null(1),
    }
}

/// The value that means "the origin has no such thing". It is stored for `negative_ttl`.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_not_found() -> herdgate_slice {
    herdgate_slice::null(NOT_FOUND_LEN)
}

const NOT_FOUND_LEN: usize = usize::MAX;

impl herdgate_slice {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { data: bytes.as_ptr().cast(), len: bytes.len() }
    }

    pub(crate) fn of_optional(text: Option<&str>) -> Self {
        Self::of(text.unwrap_or_default().as_bytes())
    }

    pub(crate) fn null(len: usize) -> Self {
        Self { data: ptr::null(), len }
    }

    /// Reads a key or a tag.
    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        str::from_utf8(self.bytes(name)?).map_err(|cause| {
            let message = format!("`{name}` is not UTF-8 ({cause}): write binary data as hex");
            Error::new(ErrorKind::InvalidKey, message).into()
        })
    }

    /// Reads a key on the hit path, which needs no error message.
    #[inline]
    pub(crate) fn as_text(&self) -> Option<&str> {
        match self.bytes("key").ok()? {
            // SAFETY: ASCII is UTF-8. On short keys this check is much quicker than the full one.
            bytes if bytes.is_ascii() => Some(unsafe { str::from_utf8_unchecked(bytes) }),
            bytes => str::from_utf8(bytes).ok(),
        }
    }

    pub(crate) fn value(&self) -> Result<Value> {
        if self.data.is_null() && self.len == NOT_FOUND_LEN {
            return Ok(Value::not_found());
        }
        Ok(self.bytes("value")?.to_vec().into())
    }

    #[inline]
    fn bytes(&self, name: &str) -> Result<&[u8]> {
        // SAFETY: only slices from C are read, and only during their call: the header's contract.
        unsafe { array(self.data.cast(), self.len, name) }
    }
}

/// # Safety
/// `items` is NULL, or valid for `len` items during `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(items: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    if items.is_null() {
        return Err(herdgate_error::null(name));
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(too_long(name, len));
    }
    // SAFETY: not NULL, so the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts(items, len) })
}

/// Reads an array of keys or tags.
///
/// # Safety
/// As for [`array`].
pub(crate) unsafe fn texts<'a>(items: *const herdgate_slice, len: usize, name: &str) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's promise.
    let items = unsafe { array(items, len, name) }?;
    items.iter().map(|item| item.text(name)).collect()
}

/// # Safety
/// `text` is NULL, or a NUL-terminated string that is valid during `'a`.
pub(crate) unsafe fn c_str<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: not NULL, so the caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

#[cold]
fn too_long(name: &str, len: usize) -> herdgate_error {
    let message = format!("the length of `{name}` is {len}, as if it were negative: check how it was computed");
    Error::new(ErrorKind::LimitExceeded, message).into()
}
