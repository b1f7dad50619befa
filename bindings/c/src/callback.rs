//! Callbacks and their user data. Dropping one runs its destructor, so every path runs it once.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use crate::fetch::herdgate_fetch;
use crate::logs::herdgate_log_level;
use crate::outcome::herdgate_outcome;

/// Frees user data. May be NULL.
pub type herdgate_destroy = Option<extern "C" fn(user_data: *mut c_void)>;

/// Asks the origin. Before it returns, `fetch` sets a value, fails or defers.
/// `destroy` runs once `fetch` can no longer be called: after a hit too, and possibly before a
/// deferred fetch has ended.
#[repr(C)]
pub struct herdgate_fetcher {
    pub(crate) fetch: Option<extern "C" fn(user_data: *mut c_void, fetch: &herdgate_fetch)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

/// Receives the outcome of a non-blocking call, exactly once. `complete` may be NULL.
#[repr(C)]
pub struct herdgate_completion {
    pub(crate) complete: Option<extern "C" fn(user_data: *mut c_void, outcome: &herdgate_outcome)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

/// Told that nobody waits for a deferred fetch any longer. `cancel` may be NULL. It runs at most
/// once, on the thread that ran the fetcher, and may race with a permit's end on another thread.
#[repr(C)]
pub struct herdgate_canceller {
    pub(crate) cancel: Option<extern "C" fn(user_data: *mut c_void)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

/// Receives a cache's log lines one at a time, on a thread of herdgate's or in `herdgate_cache_free`.
#[repr(C)]
pub struct herdgate_logger {
    pub(crate) log: Option<extern "C" fn(user_data: *mut c_void, level: herdgate_log_level, message: *const c_char)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

/// A fetcher's own error, which every caller that shared the fetch can read.
/// `destroy` runs when the last error that refers to it is freed.
#[repr(C)]
#[derive(Debug)]
pub struct herdgate_cause {
    /// Yours to choose, except INT_MIN, which marks a C++ exception.
    pub(crate) code: c_int,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

impl herdgate_logger {
    pub(crate) fn none() -> Self {
        Self { log: None, user_data: ptr::null_mut(), destroy: None }
    }
}

macro_rules! owns_user_data {
    ($($owner:ty),*) => {$(
        impl Drop for $owner {
            #[inline]
            fn drop(&mut self) {
                if let Some(destroy) = self.destroy {
                    destroy(self.user_data);
                }
            }
        }
        // SAFETY: the pointer is only handed back to C, on the threads that the header names.
        unsafe impl Send for $owner {}
        // SAFETY: as above.
        unsafe impl Sync for $owner {}
    )*};
}

owns_user_data!(herdgate_fetcher, herdgate_completion, herdgate_canceller, herdgate_logger, herdgate_cause);
