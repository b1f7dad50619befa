//! `get_or_fetch`, for one key or many, blocking or not.

use std::future::ready;
use std::mem::MaybeUninit;

use futures_util::future::Either;
use herdgate::Entry;

use crate::cache::handle::{herdgate_cache, view_of};
use crate::cache::options::herdgate_options;
use crate::calls::steps::{self, Host, Wanted};
use crate::fetch::permit::herdgate_fetcher;
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::types::entry::{Places, herdgate_entry};
use crate::types::error::{Result, herdgate_error, herdgate_status, or_default, output, report, required};
use crate::types::outcome::herdgate_completion;
use crate::types::slice::{array, herdgate_slice, texts};

/// One key of a batch, with tags that only its entry gets.
#[repr(C)]
pub struct herdgate_request {
    key: herdgate_slice,
    tags: *const herdgate_slice,
    tag_count: usize,
}

/// Reads a key, and asks the origin only if no other caller in the fleet is doing so. The fetcher runs
/// on this thread; with `background`, on one of herdgate's. With NULL `options`, a hit allocates
/// nothing and takes no lock. Free the entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get_or_fetch(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    fetcher: herdgate_fetcher,
    entry: Option<&mut MaybeUninit<herdgate_entry>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    if options.is_null()
        && fetcher.fetch.is_some()
        && let Some(hit) = ticket_hit(cache, key)
    {
        write_hit(entry, hit);
        return herdgate_status::HERDGATE_OK;
    }
    // SAFETY: the header's contract.
    report(error, || unsafe { read_through(cache, key, options, fetcher, entry) })
}

/// `herdgate_get_or_fetch`, without blocking. The fetcher runs on the loop, with `background` too,
/// so it should start its work and call `herdgate_fetch_defer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get_or_fetch_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    fetcher: herdgate_fetcher,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |tasks| {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        let key = key.text("key")?;
        required(fetcher.fetch, "fetcher.fetch")?;
        Ok(match view.ticket_hit(key) {
            Some(hit) => Either::Left(ready(Ok(vec![hit]))),
            None => Either::Right(steps::one(&view, Host::Loop(tasks.clone()), key, fetcher)?),
        })
    })
}

/// The hit path of `herdgate_get_or_fetch` alone, for answering without a turn of the loop. It never
/// blocks. False does not mean that the key is absent, only that you should make the full call.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_try_hit(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    entry: Option<&mut MaybeUninit<herdgate_entry>>,
) -> bool {
    ticket_hit(cache, key).map(|hit| write_hit(entry, hit)).is_some()
}

/// `herdgate_get_or_fetch` for `count` keys, into as many `entries`, in order. Free each.
/// The fetcher is asked only for keys that nobody else is fetching, and may run more than once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get_or_fetch_many(
    cache: Option<&herdgate_cache>,
    requests: *const herdgate_request,
    count: usize,
    options: *const herdgate_options,
    fetcher: herdgate_fetcher,
    entries: *mut herdgate_entry,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let (view, wanted) = unsafe { (view_of(cache, options)?, wanted(requests, count)?) };
        // SAFETY: the header's contract.
        let places = unsafe { Places::new(entries, count) }?;
        required(fetcher.fetch, "fetcher.fetch")?;
        let host = Host::Thread(required(cache, "cache")?.jobs());
        let found = steps::many(&view, host, wanted, fetcher)?;
        places.fill(pollster::block_on(found)?);
        Ok(())
    })
}

/// `herdgate_get_or_fetch_many`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_get_or_fetch_many_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    requests: *const herdgate_request,
    count: usize,
    options: *const herdgate_options,
    fetcher: herdgate_fetcher,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |tasks| {
        // SAFETY: the header's contract.
        let (view, wanted) = unsafe { (view_of(cache, options)?, wanted(requests, count)?) };
        required(fetcher.fetch, "fetcher.fetch")?;
        let host = Host::Loop(tasks.clone());
        Ok(steps::many(&view, host, wanted, fetcher)?)
    })
}

/// Bad arguments are a miss here, so that a hit has no error to carry.
#[inline]
fn ticket_hit(cache: Option<&herdgate_cache>, key: herdgate_slice) -> Option<Entry> {
    or_default(|| cache?.view.ticket_hit(key.as_text()?))
}

#[inline]
fn write_hit(place: Option<&mut MaybeUninit<herdgate_entry>>, hit: Entry) {
    if let Some(place) = place {
        place.write(Some(hit).into());
    }
}

/// Out of line, so that a hit does not set up its stack frame.
///
/// # Safety
/// The arguments follow the header's contract.
#[inline(never)]
unsafe fn read_through(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    fetcher: herdgate_fetcher,
    entry: Option<&mut MaybeUninit<herdgate_entry>>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let view = unsafe { view_of(cache, options) }?;
    let key = key.text("key")?;
    required(fetcher.fetch, "fetcher.fetch")?;
    let found = match view.ticket_hit(key) {
        None => {
            let host = Host::Thread(required(cache, "cache")?.jobs());
            pollster::block_on(steps::one(&view, host, key, fetcher)?)?.pop()
        }
        hit => hit,
    };
    output(entry, found.into());
    Ok(())
}

/// # Safety
/// The arguments follow the header's contract.
unsafe fn wanted<'a>(requests: *const herdgate_request, count: usize) -> Result<Vec<Wanted<'a>>> {
    // SAFETY: the caller's promise.
    let requests = unsafe { array(requests, count, "requests") }?;
    let read = |request: &'a herdgate_request| {
        // SAFETY: the caller's promise.
        let tags = unsafe { texts(request.tags, request.tag_count, "tags") }?;
        let tags = tags.into_iter().map(str::to_owned).collect();
        Ok((request.key.text("key")?, tags))
    };
    requests.iter().map(read).collect()
}
