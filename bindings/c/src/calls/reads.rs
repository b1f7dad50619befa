//! Reads that never fetch.

use std::mem::MaybeUninit;

use herdgate::{Entry, Pending};

use crate::cache::handle::{View, herdgate_cache, view_of};
use crate::cache::options::herdgate_options;
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::types::entry::{Places, herdgate_entry};
use crate::types::error::{Result, herdgate_error, herdgate_status, output, report};
use crate::types::outcome::herdgate_completion;
use crate::types::slice::{herdgate_slice, texts};

/// Reads a fresh value. A miss is HERDGATE_OK, with `entry->present` false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    entry: Option<&mut MaybeUninit<herdgate_entry>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        let key = key.text("key")?;
        let found = match view.ticket_hit(key) {
            None => get(&view, key).wait()?.inspect(|found| view.core.keep_ticket(key, found)),
            hit => hit,
        };
        output(entry, found.into());
        Ok(())
    })
}

/// `herdgate_get`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        Ok(get(&view, key.text("key")?))
    })
}

/// Reads `count` keys into as many `entries`, in order. Free each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get_many(
    cache: Option<&herdgate_cache>,
    keys: *const herdgate_slice,
    count: usize,
    options: *const herdgate_options,
    entries: *mut herdgate_entry,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let (found, places) = unsafe {
            let found = get_many(cache, keys, count, options)?;
            (found, Places::new(entries, count)?)
        };
        places.fill(found.wait()?);
        Ok(())
    })
}

/// `herdgate_get_many`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get_many_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    keys: *const herdgate_slice,
    count: usize,
    options: *const herdgate_options,
    completion: herdgate_completion,
) -> herdgate_call {
    // SAFETY: the header's contract.
    begin(loop_, completion, |_| unsafe { get_many(cache, keys, count, options) })
}

fn get(view: &View, key: &str) -> Pending<Option<Entry>> {
    view.core.get(key, view.parent().as_ref())
}

/// # Safety
/// The arguments follow the header's contract.
unsafe fn get_many(
    cache: Option<&herdgate_cache>,
    keys: *const herdgate_slice,
    count: usize,
    options: *const herdgate_options,
) -> Result<Pending<Vec<Option<Entry>>>> {
    // SAFETY: the caller's promise.
    let (view, keys) = unsafe { (view_of(cache, options)?, texts(keys, count, "keys")?) };
    Ok(view.core.get_many(&keys, view.parent().as_ref()))
}
