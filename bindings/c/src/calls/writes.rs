//! Writes and counters.

use std::mem::MaybeUninit;

use herdgate::Value;

use crate::cache::handle::{herdgate_cache, view_of};
use crate::cache::options::herdgate_options;
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::types::error::{Result, herdgate_error, herdgate_status, output, report};
use crate::types::outcome::herdgate_completion;
use crate::types::slice::{array, herdgate_slice};

/// A key and its value.
#[repr(C)]
pub struct herdgate_item {
    key: herdgate_slice,
    value: herdgate_slice,
}

/// Stores a value. `confirmed` is false if Redis has not confirmed it: the old value is then gone
/// from this process, and from the others once Redis is back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_set(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    value: herdgate_slice,
    options: *const herdgate_options,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        output(confirmed, view.core.set(key.text("key")?, value.value()?).wait()?);
        Ok(())
    })
}

/// `herdgate_set`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_set_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    value: herdgate_slice,
    options: *const herdgate_options,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        Ok(view.core.set(key.text("key")?, value.value()?))
    })
}

/// `herdgate_set` for `count` items.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_set_many(
    cache: Option<&herdgate_cache>,
    items: *const herdgate_item,
    count: usize,
    options: *const herdgate_options,
    confirmed: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let (view, items) = unsafe { (view_of(cache, options)?, array(items, count, "items")?) };
        output(confirmed, view.core.set_many(owned(items)?).wait()?);
        Ok(())
    })
}

/// `herdgate_set_many`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_set_many_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    items: *const herdgate_item,
    count: usize,
    options: *const herdgate_options,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let (view, items) = unsafe { (view_of(cache, options)?, array(items, count, "items")?) };
        Ok(view.core.set_many(owned(items)?))
    })
}

/// Stores a value unless the key is live, atomically.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_add(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    value: herdgate_slice,
    options: *const herdgate_options,
    added: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        output(added, view.core.add(key.text("key")?, value.value()?).wait()?);
        Ok(())
    })
}

/// `herdgate_add`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_add_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    value: herdgate_slice,
    options: *const herdgate_options,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        Ok(view.core.add(key.text("key")?, value.value()?))
    })
}

/// Adds to a counter, atomically. It is stored as decimal text, starts at 0 and keeps its first life.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_incr(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    delta: i64,
    options: *const herdgate_options,
    count: Option<&mut MaybeUninit<i64>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        output(count, view.core.incr(key.text("key")?, delta).wait()?);
        Ok(())
    })
}

/// `herdgate_incr`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_incr_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    delta: i64,
    options: *const herdgate_options,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        Ok(view.core.incr(key.text("key")?, delta))
    })
}

/// Gives a key a new life of `ttl`. `touched` is false if there is no such key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_touch(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    touched: Option<&mut MaybeUninit<bool>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        output(touched, view.core.touch(key.text("key")?).wait()?);
        Ok(())
    })
}

/// `herdgate_touch`, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_touch_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    options: *const herdgate_options,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| {
        // SAFETY: the header's contract.
        let view = unsafe { view_of(cache, options) }?;
        Ok(view.core.touch(key.text("key")?))
    })
}

fn owned(items: &[herdgate_item]) -> Result<Vec<(String, Value)>> {
    let own = |item: &herdgate_item| Ok((item.key.text("key")?.to_owned(), item.value.value()?));
    items.iter().map(own).collect()
}
