//! What a completion is told.

use std::ffi::c_void;
use std::ptr;

use herdgate::{Deleted, Entry};

use crate::types::entry::herdgate_entry;
use crate::types::error::{Result, herdgate_error, herdgate_error_status, herdgate_status};
use crate::types::inspection::herdgate_inspection;
use crate::types::user_data::{herdgate_destroy, owns_user_data};

/// How a non-blocking call ended: the outputs of its blocking twin. It is lent to the completion,
/// so clone the entries or the error to keep them.
#[repr(C)]
pub struct herdgate_outcome {
    status: herdgate_status,
    /// NULL on HERDGATE_OK.
    error: *const herdgate_error,
    /// One for each key that was read, in order.
    entries: *const herdgate_entry,
    entry_count: usize,
    /// `confirmed`, `added` or `touched`.
    flag: bool,
    /// The counter after `herdgate_incr_async`.
    count: i64,
    /// What `herdgate_inspect_async` found, or else NULL. Do not free it.
    inspection: *const herdgate_inspection,
}

/// Receives the outcome of a non-blocking call, exactly once. `complete` may be NULL.
#[repr(C)]
pub struct herdgate_completion {
    pub(crate) complete: Option<extern "C" fn(user_data: *mut c_void, outcome: &herdgate_outcome)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

owns_user_data!(herdgate_completion);

/// The result of any operation.
#[derive(Default)]
pub(crate) struct Answer {
    entries: Vec<herdgate_entry>,
    flag: bool,
    count: i64,
    inspection: Option<herdgate_inspection>,
}

impl herdgate_completion {
    pub(crate) fn deliver(self, result: Result<Answer>) {
        let Some(complete) = self.complete else {
            return;
        };
        let (answer, error) = match result {
            Ok(answer) => (answer, None),
            Err(error) => (Answer::default(), Some(error)),
        };
        let outcome = herdgate_outcome {
            status: herdgate_error_status(error.as_ref()),
            error: error.as_ref().map_or(ptr::null(), ptr::from_ref),
            entries: answer.entries.first().map_or(ptr::null(), |_| answer.entries.as_ptr()),
            entry_count: answer.entries.len(),
            flag: answer.flag,
            count: answer.count,
            inspection: answer.inspection.as_ref().map_or(ptr::null(), ptr::from_ref),
        };
        complete(self.user_data, &outcome);
    }
}

impl From<()> for Answer {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<bool> for Answer {
    fn from(flag: bool) -> Self {
        Self { flag, ..Self::default() }
    }
}

impl From<Deleted> for Answer {
    fn from(deleted: Deleted) -> Self {
        deleted.confirmed.into()
    }
}

impl From<i64> for Answer {
    fn from(count: i64) -> Self {
        Self { count, ..Self::default() }
    }
}

impl From<herdgate_inspection> for Answer {
    fn from(inspection: herdgate_inspection) -> Self {
        Self { inspection: Some(inspection), ..Self::default() }
    }
}

impl From<Option<Entry>> for Answer {
    fn from(entry: Option<Entry>) -> Self {
        vec![entry].into()
    }
}

impl<T: Into<Option<Entry>>> From<Vec<T>> for Answer {
    fn from(entries: Vec<T>) -> Self {
        let entries = entries.into_iter().map(|entry| entry.into().into());
        Self { entries: entries.collect(), ..Self::default() }
    }
}
