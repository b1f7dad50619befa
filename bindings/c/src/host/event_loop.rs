//! Non-blocking calls, for a host's event loop.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Aborted;
use herdgate::PerProcess;

use crate::host::tasks::Tasks;
use crate::types::error::herdgate_status::{self, *};
use crate::types::error::{Result, contain, herdgate_error, or_default, report, required};
use crate::types::outcome::{Answer, herdgate_completion};

/// Runs the fetchers and completions of `_async` calls, for any number of caches. Begin calls on the
/// thread that runs the loop. Every call gets exactly one completion, which also reports bad
/// arguments. It comes from `herdgate_loop_run` or `herdgate_loop_free`; only if the loop is NULL
/// or being freed does it come before the `_async` function returns.
pub struct herdgate_loop(PerProcess<io::Result<Arc<Tasks>>>);

/// Names a non-blocking call to `herdgate_loop_cancel`. A loop never uses a number twice.
pub type herdgate_call = u64;

/// Makes a loop. It has no thread.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_loop_new(
    loop_: Option<&mut MaybeUninit<Box<herdgate_loop>>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        let place = required(loop_, "&loop")?;
        let made = herdgate_loop(PerProcess::new());
        tasks_of(Some(&made))?;
        place.write(Box::new(made));
        Ok(())
    })
}

/// A descriptor that is readable when `herdgate_loop_run` has work, or -1 for NULL. Watch it; do not
/// read or close it. In a forked child the loop is empty and has a new descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_loop_fd(loop_: Option<&herdgate_loop>) -> c_int {
    tasks_of(loop_).map_or(-1, |tasks| tasks.descriptor())
}

/// Runs the callbacks that are due, and returns how many calls and background fetches remain.
/// While some remain and none is due, it first waits up to `timeout_ms`; -1 is without limit.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_loop_run(loop_: Option<&herdgate_loop>, timeout_ms: c_int) -> usize {
    let Ok(tasks) = tasks_of(loop_).cloned() else {
        return 0;
    };
    if timeout_ms != 0 && tasks.len() > 0 {
        tasks.wait(timeout_ms);
    }
    or_default(|| tasks.run_woken());
    tasks.len()
}

/// Makes a call complete with HERDGATE_CANCELLED, from any thread. False if it has completed.
/// Other callers of its key go on, and a write or an invalidation still takes effect.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_loop_cancel(loop_: Option<&herdgate_loop>, call: herdgate_call) -> bool {
    tasks_of(loop_).is_ok_and(|tasks| tasks.cancel(call))
}

/// Completes the calls that remain with HERDGATE_CANCELLED, and frees the loop. None of its callbacks
/// runs afterwards. Do not call it from one of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_loop_free(loop_: *mut herdgate_loop) {
    // SAFETY: the header's contract. Completions may use the loop, so it is not a `Box` yet.
    let Some(borrowed) = (unsafe { loop_.as_ref() }) else {
        return;
    };
    if let Ok(tasks) = tasks_of(Some(borrowed)) {
        or_default(|| tasks.close());
    }
    // SAFETY: it came from `herdgate_loop_new`, and no callback is left to use it.
    drop(unsafe { Box::from_raw(loop_) });
}

/// Starts an operation now, so that calls take effect in order, and completes it from the loop.
pub(crate) fn begin<T, F>(
    loop_: Option<&herdgate_loop>,
    completion: herdgate_completion,
    start: impl FnOnce(&Arc<Tasks>) -> Result<F>,
) -> herdgate_call
where
    T: Into<Answer> + Send,
    F: Future<Output = herdgate::Result<T>> + Send + 'static,
{
    let tasks = match open_tasks_of(loop_) {
        Ok(tasks) => tasks,
        Err(error) => {
            completion.deliver(Err(error));
            return 0;
        }
    };
    let started = contain(|| start(tasks));
    let work = async move {
        let ended = AssertUnwindSafe(started?).catch_unwind().await;
        Ok(ended.map_err(herdgate_error::panic)??)
    };
    tasks.spawn(work, |result: std::result::Result<Result<T>, Aborted>| {
        let cancelled = |_| herdgate_error::new(HERDGATE_CANCELLED, "the call was cancelled");
        let result = result.map_err(cancelled).and_then(|ended| ended);
        completion.deliver(result.map(Into::into));
    })
}

fn open_tasks_of(loop_: Option<&herdgate_loop>) -> Result<&Arc<Tasks>> {
    let tasks = tasks_of(loop_)?;
    if tasks.is_closing() {
        let message = "the loop is being freed";
        return Err(herdgate_error::new(HERDGATE_CLOSED, message));
    }
    Ok(tasks)
}

fn tasks_of(loop_: Option<&herdgate_loop>) -> Result<&Arc<Tasks>> {
    let tasks = required(loop_, "loop")?.0.get_or_make(Tasks::new);
    tasks.as_ref().map_err(|cause| {
        let message = format!("cannot open the loop's descriptor: {cause}");
        herdgate_error::new(HERDGATE_SYSTEM, &message)
    })
}
