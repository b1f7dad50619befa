//! A fetcher's argument: what it may ask about its fetch, and what it says of the result.

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use futures_channel::oneshot;
use herdgate::{Cache, Dialect, Error, ErrorKind, Fetch, Permit, Setting, Step, Value};

use crate::types::entry::herdgate_entry;
use crate::types::error::{Failure, Result, herdgate_cause, herdgate_status, or_default, report, required};
use crate::types::setting::named_setting;
use crate::types::slice::{c_str, herdgate_slice};
use crate::types::user_data::{herdgate_destroy, owns_user_data};

/// One run of a fetcher. It is valid until the fetcher returns or, if deferred, until its permit ends.
/// A `herdgate_fetch_` function that returns an error also fails the fetch, so you need not check each.
pub struct herdgate_fetch {
    pub(crate) context: Fetch,
    pub(crate) core: Cache,
    pub(crate) keys: Vec<String>,
    pub(crate) is_batch: bool,
    pub(crate) this: Weak<Self>,
    pub(crate) progress: Mutex<Progress>,
}

/// Hears that nobody waits for a deferred fetch any longer. `cancel` may be NULL. It runs at most
/// once, on the thread that ran the fetcher, and may race with a permit's end on another thread.
#[repr(C)]
pub struct herdgate_canceller {
    pub(crate) cancel: Option<extern "C" fn(user_data: *mut c_void)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

owns_user_data!(herdgate_canceller);

/// What a fetcher has said so far. Nothing of the user's is called or dropped under its lock.
#[derive(Default)]
pub(crate) struct Progress {
    pub values: HashMap<String, Value>,
    pub failure: Option<Error>,
    /// The call that ran the fetcher has stopped waiting for it.
    pub unwanted: bool,
    pub deferred: bool,
    pub canceller: Option<herdgate_canceller>,
    /// Whoever ends the fetch takes this.
    pub lead: Option<Lead>,
}

pub(crate) struct Lead {
    pub permit: Permit,
    /// Hands the following step to the call.
    pub next: oneshot::Sender<herdgate::Result<Step>>,
}

/// How many keys are wanted: 1, except in a batch.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_key_count(fetch: Option<&herdgate_fetch>) -> usize {
    fetch.map_or(0, |fetch| fetch.keys.len())
}

/// A wanted key, valid as long as the fetch. Past the last, an empty slice.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_key(fetch: Option<&herdgate_fetch>, index: usize) -> herdgate_slice {
    let key = fetch.and_then(|fetch| fetch.keys.get(index));
    key.map_or(herdgate_slice::null(0), |key| herdgate_slice::of(key.as_bytes()))
}

/// The time to the deadline. A fetcher cannot be interrupted, so give this to the origin as its time-out.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_remaining_ms(fetch: Option<&herdgate_fetch>) -> u64 {
    fetch.map_or(0, |fetch| fetch.context.remaining().as_millis() as u64)
}

/// True once the call has been cancelled, the deadline has passed or the cache has been closed.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_is_cancelled(fetch: Option<&herdgate_fetch>) -> bool {
    fetch.is_none_or(|fetch| {
        let unwanted = fetch.progress().unwanted;
        unwanted || fetch.context.remaining().is_zero() || or_default(|| fetch.core.health().closed)
    })
}

/// The value that is being refreshed, or a miss; always a miss after an invalidation. Free it.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_previous(fetch: Option<&herdgate_fetch>) -> herdgate_entry {
    or_default(|| fetch?.context.previous()).into()
}

/// Copies the result, which may be `herdgate_not_found()`. Not for batches.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_set_value(fetch: Option<&herdgate_fetch>, value: herdgate_slice) -> herdgate_status {
    change(fetch, |fetch| {
        if fetch.is_batch {
            let message = "a batch's fetcher names each key: call herdgate_fetch_set_value_for";
            return Err(Error::new(ErrorKind::InvalidValue, message).into());
        }
        fetch.record(&fetch.keys[0], value)
    })
}

/// Copies one key's result. In a batch, a key that you leave out is "not found", and one that is not
/// wanted fails the fetch when it ends.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_set_value_for(
    fetch: Option<&herdgate_fetch>,
    key: herdgate_slice,
    value: herdgate_slice,
) -> herdgate_status {
    change(fetch, |fetch| fetch.record(key.text("key")?, value))
}

/// Fails the fetch: its callers in this process get HERDGATE_FETCHER, the message and the cause.
/// `message` may be NULL, and `cause` all zeroes. The first failure counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_fetch_fail(
    fetch: Option<&herdgate_fetch>,
    message: *const c_char,
    cause: herdgate_cause,
) {
    // SAFETY: the header's contract.
    let message = unsafe { c_str(message) }.unwrap_or(c"the fetcher failed");
    let message = message.to_string_lossy().into_owned();
    change(fetch, |_| Err(Error::fetcher(Failure { message, cause }).into()));
}

/// Says that the fetch's failure is the origin's answer, such as "forbidden". No stale value hides it, the
/// key's old entry is deleted, and no caller gets HERDGATE_FETCH_FAILED in its place.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_make_failure_final(fetch: Option<&herdgate_fetch>) {
    change(fetch, |fetch| {
        fetch.context.make_failure_final();
        Ok(())
    });
}

/// Sets the result's `ttl`, such as from a token's own expiry.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_set_ttl(fetch: Option<&herdgate_fetch>, ms: f64) -> herdgate_status {
    change(fetch, |fetch| fetch.set("ttl", Setting::Number(ms)))
}

/// Sets the result's `stale` window.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_set_stale(fetch: Option<&herdgate_fetch>, ms: f64) -> herdgate_status {
    change(fetch, |fetch| fetch.set("stale", Setting::Number(ms)))
}

/// Sets the result's `stale_if_error` window.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_set_stale_if_error(fetch: Option<&herdgate_fetch>, ms: f64) -> herdgate_status {
    change(fetch, |fetch| fetch.set("stale_if_error", Setting::Number(ms)))
}

/// Sets one of those three by its name, as text: `"ttl", "5m"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_fetch_set_option(
    fetch: Option<&herdgate_fetch>,
    name: *const c_char,
    value: *const c_char,
) -> herdgate_status {
    change(fetch, |fetch| {
        // SAFETY: the header's contract.
        let (name, setting) = unsafe { named_setting(name, value) }?;
        fetch.set(&name, setting)
    })
}

/// Adds a tag to the result.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_add_tag(fetch: Option<&herdgate_fetch>, tag: herdgate_slice) -> herdgate_status {
    change(fetch, |fetch| fetch.set("tags", Setting::Text(tag.text("tag")?.to_owned())))
}

/// Keeps the outcome to this caller: nothing is stored, and waiters run their own fetchers.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_make_private(fetch: Option<&herdgate_fetch>) {
    change(fetch, |fetch| {
        fetch.context.make_private();
        Ok(())
    });
}

impl herdgate_fetch {
    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, key: &str, value: herdgate_slice) -> Result<()> {
        let value = value.value()?;
        self.progress().values.insert(key.to_owned(), value);
        Ok(())
    }

    fn set(&self, name: &str, setting: Setting) -> Result<()> {
        Ok(self.context.set(name, setting, Dialect::C)?)
    }
}

/// Runs a change to the fetch. An error also fails the fetch, as an exception would: a value must not be stored
/// without the tag or the short life that its fetcher meant it to have.
fn change(fetch: Option<&herdgate_fetch>, body: impl FnOnce(&herdgate_fetch) -> Result<()>) -> herdgate_status {
    report(None, || {
        let fetch = required(fetch, "fetch")?;
        body(fetch).inspect_err(|error| {
            let failure = error.clone().into_core();
            fetch.progress().failure.get_or_insert(failure);
        })
    })
}
