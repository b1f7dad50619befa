//! Pauses: how to begin, end and list them.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use herdgate::{Dialect, Pause, Pending, Setting};

use crate::cache::handle::{core_of, herdgate_cache};
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::types::error::{Result, contain, herdgate_error, herdgate_status, report};
use crate::types::outcome::herdgate_completion;
use crate::types::setting::option_text;
use crate::types::slice::{c_str, herdgate_slice};

/// The pauses that were in force when `herdgate_cache_pauses` was called.
pub struct herdgate_pauses {
    items: Vec<herdgate_pause_info>,
    /// The items point into this.
    _pauses: Vec<Pause>,
}

/// One pause. A later release may add fields at the end.
#[repr(C)]
pub struct herdgate_pause_info {
    /// All calls are paused, and `name` is empty.
    all: bool,
    /// The `name` of the calls that are paused.
    name: herdgate_slice,
    /// The time until it ends by itself.
    remaining_ms: f64,
}

/// Sends the read-through calls with this `name`, or all if it is NULL, to the origin for up to 7 days.
/// That holds in the whole fleet, or else it fails with HERDGATE_UNCONFIRMED. Paused calls store nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_pause(
    cache: Option<&herdgate_cache>,
    name: *const c_char,
    duration_ms: f64,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    // SAFETY: the header's contract.
    report(error, || Ok(unsafe { pause(cache, name, duration_ms) }?.wait()?))
}

/// `herdgate_pause`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_pause_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    name: *const c_char,
    duration_ms: f64,
    completion: herdgate_completion,
) -> herdgate_call {
    // SAFETY: the header's contract.
    begin(loop_, completion, |_| unsafe { pause(cache, name, duration_ms) })
}

/// Ends the pause of this `name`, or every pause if it is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_resume(
    cache: Option<&herdgate_cache>,
    name: *const c_char,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    // SAFETY: the header's contract.
    report(error, || Ok(unsafe { resume(cache, name) }?.wait()?))
}

/// `herdgate_resume`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_resume_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    name: *const c_char,
    completion: herdgate_completion,
) -> herdgate_call {
    // SAFETY: the header's contract.
    begin(loop_, completion, |_| unsafe { resume(cache, name) })
}

/// Lists the pauses without asking Redis. Free the list. It is NULL if `cache` is.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_cache_pauses(cache: Option<&herdgate_cache>) -> Option<Box<herdgate_pauses>> {
    let pauses = contain(|| Ok(core_of(cache)?.health().pauses)).ok()?;
    let item = |pause: &Pause| herdgate_pause_info {
        all: pause.name.is_none(),
        name: herdgate_slice::of_optional(pause.name.as_deref()),
        remaining_ms: pause.remaining.as_secs_f64() * 1000.0,
    };
    Some(Box::new(herdgate_pauses { items: pauses.iter().map(item).collect(), _pauses: pauses }))
}

/// The pause at `index`, or NULL past the last. It is valid until the list is freed.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_pauses_get(pauses: Option<&herdgate_pauses>, index: usize) -> Option<&herdgate_pause_info> {
    pauses?.items.get(index)
}

/// Frees the list and its items.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_pauses_free(pauses: Option<Box<herdgate_pauses>>) {
    drop(pauses);
}

/// # Safety
/// `name` is NULL or a NUL-terminated string.
unsafe fn pause(cache: Option<&herdgate_cache>, name: *const c_char, duration_ms: f64) -> Result<Pending<()>> {
    // SAFETY: the caller's promise.
    let name = option_text("name", unsafe { c_str(name) })?;
    let duration = Setting::Number(duration_ms).into_duration("duration", Dialect::C)?;
    Ok(core_of(cache)?.pause(name, duration))
}

/// # Safety
/// `name` is NULL or a NUL-terminated string.
unsafe fn resume(cache: Option<&herdgate_cache>, name: *const c_char) -> Result<Pending<()>> {
    // SAFETY: the caller's promise.
    let name = option_text("name", unsafe { c_str(name) })?;
    Ok(core_of(cache)?.resume(name))
}
