//! Invalidation by key, by tag and of the whole namespace.

use std::mem::MaybeUninit;

use crate::cache::handle::{core_of, herdgate_cache};
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::types::error::{herdgate_error, herdgate_status, output, report};
use crate::types::outcome::herdgate_completion;
use crate::types::slice::{herdgate_slice, texts};

/// Removes a key; no fetch that began earlier can bring its value back. `confirmed` is false if
/// Redis has not confirmed it: it then holds in this process, and is delivered once Redis is back.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_delete(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        output(confirmed, core_of(cache)?.delete(key.text("key")?).wait()?.confirmed);
        Ok(())
    })
}

/// `herdgate_delete`, without blocking.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_delete_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| Ok(core_of(cache)?.delete(key.text("key")?)))
}

/// `herdgate_delete` for `count` keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_delete_many(
    cache: Option<&herdgate_cache>,
    keys: *const herdgate_slice,
    count: usize,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let keys = unsafe { texts(keys, count, "keys") }?;
        output(confirmed, core_of(cache)?.delete_many(&keys).wait()?.confirmed);
        Ok(())
    })
}

/// `herdgate_delete_many`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_delete_many_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    keys: *const herdgate_slice,
    count: usize,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let keys = unsafe { texts(keys, count, "keys") }?;
        Ok(core_of(cache)?.delete_many(&keys))
    })
}

/// `herdgate_delete` for every entry that has one of the tags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_invalidate_tags(
    cache: Option<&herdgate_cache>,
    tags: *const herdgate_slice,
    count: usize,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let tags = unsafe { texts(tags, count, "tags") }?;
        output(confirmed, core_of(cache)?.invalidate_tags(&tags).wait()?);
        Ok(())
    })
}

/// `herdgate_invalidate_tags`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_invalidate_tags_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    tags: *const herdgate_slice,
    count: usize,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let tags = unsafe { texts(tags, count, "tags") }?;
        Ok(core_of(cache)?.invalidate_tags(&tags))
    })
}

/// `herdgate_delete` for every entry of the cache's namespace.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_clear(
    cache: Option<&herdgate_cache>,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        output(confirmed, core_of(cache)?.clear().wait()?);
        Ok(())
    })
}

/// `herdgate_clear`, without blocking.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_clear_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| Ok(core_of(cache)?.clear()))
}
