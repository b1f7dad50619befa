//! `refresh`, and the soft invalidations that leave a stale value.

use std::mem::MaybeUninit;

use crate::cache::handle::{View, core_of, herdgate_cache, view_of};
use crate::cache::options::herdgate_options;
use crate::calls::steps::{self, Host};
use crate::fetch::permit::herdgate_fetcher;
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::types::entry::herdgate_entry;
use crate::types::error::{Result, herdgate_error, herdgate_status, output, report, required};
use crate::types::outcome::herdgate_completion;
use crate::types::slice::{herdgate_slice, texts};

/// Fetches a key now, while all other callers keep the old value. It never takes the result of a
/// fetch that began earlier, and a failure keeps the old value. Free the entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_refresh(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    fetcher: herdgate_fetcher,
    entry: Option<&mut MaybeUninit<herdgate_entry>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let view = unsafe { refreshing_view(cache, options, &fetcher) }?;
        let host = Host::Thread(required(cache, "cache")?.jobs());
        output(entry, pollster::block_on(steps::one(&view, host, key.text("key")?, fetcher)?)?.pop().into());
        Ok(())
    })
}

/// `herdgate_refresh`, without blocking. The fetcher runs on the loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_refresh_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    fetcher: herdgate_fetcher,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |tasks| {
        // SAFETY: the header's contract.
        let view = unsafe { refreshing_view(cache, options, &fetcher) }?;
        Ok(steps::one(&view, Host::Loop(tasks.clone()), key.text("key")?, fetcher)?)
    })
}

/// `herdgate_delete`, except that readers with a stale window get the old value while one of them
/// refreshes it. If `confirmed` is false, the key has been deleted instead.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_expire(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        output(confirmed, core_of(cache)?.expire(key.text("key")?).wait()?);
        Ok(())
    })
}

/// `herdgate_expire`, without blocking.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_expire_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| Ok(core_of(cache)?.expire(key.text("key")?)))
}

/// `herdgate_expire` for every entry that has one of the tags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_expire_tags(
    cache: Option<&herdgate_cache>,
    tags: *const herdgate_slice,
    count: usize,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let tags = unsafe { texts(tags, count, "tags") }?;
        output(confirmed, core_of(cache)?.expire_tags(&tags).wait()?);
        Ok(())
    })
}

/// `herdgate_expire_tags`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_expire_tags_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    tags: *const herdgate_slice,
    count: usize,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let tags = unsafe { texts(tags, count, "tags") }?;
        Ok(core_of(cache)?.expire_tags(&tags))
    })
}

/// # Safety
/// `options` is NULL or follows the header's contract.
unsafe fn refreshing_view(
    cache: Option<&herdgate_cache>,
    options: *const herdgate_options,
    fetcher: &herdgate_fetcher,
) -> Result<View> {
    // SAFETY: the caller's promise.
    let mut view = unsafe { view_of(cache, options) }?.into_owned();
    required(fetcher.fetch, "fetcher.fetch")?;
    view.core = view.core.refreshing();
    Ok(view)
}
