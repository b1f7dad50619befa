//! Entries as C sees them: a pointer into the cache's own bytes, with no copy and no allocation.

use std::ffi::{c_char, c_void};
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ptr;

use herdgate::Entry;

use crate::types::error::{Result, herdgate_error};

/// A value from the cache. It is read-only, and valid until `herdgate_entry_free`, whatever happens
/// to its key or its cache. A zeroed entry is a miss.
#[repr(C)]
pub struct herdgate_entry {
    /// The value, with no terminating NUL and no alignment. Never NULL if `found`.
    data: *const c_char,
    len: usize,
    /// There is a value: false for a miss, and for "not found".
    found: bool,
    /// There is a value or a "not found": false only for a miss of `herdgate_get`.
    present: bool,
    /// Private.
    owner: *const c_void,
}

/// Another reference to the same bytes, such as of an entry lent to a completion. Free it.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_entry_clone(entry: Option<&herdgate_entry>) -> herdgate_entry {
    let owner = entry.and_then(herdgate_entry::owner);
    owner.map(|owner| Entry::clone(&owner)).into()
}

/// Releases the bytes and zeroes the entry, so that freeing it again does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_entry_free(entry: Option<&mut herdgate_entry>) {
    if let Some(entry) = entry {
        *entry = None.into();
    }
}

impl herdgate_entry {
    #[inline]
    fn owner(&self) -> Option<ManuallyDrop<Entry>> {
        // SAFETY: `owner` is NULL or the `Entry` that `from` put there, and `self` still owns it.
        (!self.owner.is_null()).then(|| unsafe { mem::transmute::<*const c_void, ManuallyDrop<Entry>>(self.owner) })
    }
}

impl From<Option<Entry>> for herdgate_entry {
    #[inline]
    fn from(entry: Option<Entry>) -> Self {
        let Some(entry) = entry else {
            return Self { data: ptr::null(), len: 0, found: false, present: false, owner: ptr::null() };
        };
        Self {
            data: entry.bytes().as_ptr().cast(),
            len: entry.bytes().len(),
            found: entry.is_found(),
            present: true,
            // SAFETY: an `Entry` is one `Arc`, so one pointer that is never NULL.
            owner: unsafe { mem::transmute::<Entry, *const c_void>(entry) },
        }
    }
}

impl Drop for herdgate_entry {
    #[inline]
    fn drop(&mut self) {
        drop(self.owner().map(ManuallyDrop::into_inner));
    }
}

/// The caller's array for the results of a batch.
pub(crate) struct Places<'a>(&'a mut [MaybeUninit<herdgate_entry>]);

impl Places<'_> {
    /// # Safety
    /// `entries` is NULL or has room for `count` entries.
    pub(crate) unsafe fn new(entries: *mut herdgate_entry, count: usize) -> Result<Self> {
        match (entries.is_null(), count) {
            (_, 0) => Ok(Self(&mut [])),
            (true, _) => Err(herdgate_error::null("entries")),
            // SAFETY: not NULL, so the caller vouches for it.
            (false, _) => Ok(Self(unsafe { std::slice::from_raw_parts_mut(entries.cast(), count) })),
        }
    }

    pub(crate) fn fill(self, entries: Vec<impl Into<Option<Entry>>>) {
        for (place, entry) in self.0.iter_mut().zip(entries) {
            place.write(entry.into().into());
        }
    }
}
