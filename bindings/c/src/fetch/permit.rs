//! The end of a fetch: when its fetcher returns, or later and on any thread, through a permit.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem;
use std::sync::{Arc, Mutex};

use futures_channel::oneshot;
use futures_util::future::{Either, select};
use herdgate::{Cache, Error, ErrorKind, Permit, Result, Step, Value};

use crate::fetch::context::{Lead, Progress, herdgate_canceller, herdgate_fetch};
use crate::types::error::or_default;
use crate::types::user_data::{herdgate_destroy, owns_user_data};

/// Asks the origin. Before it returns, `fetch` sets a value, fails or defers.
/// `destroy` runs once `fetch` can no longer be called: after a hit too, and possibly before a
/// deferred fetch has ended.
#[repr(C)]
pub struct herdgate_fetcher {
    pub(crate) fetch: Option<extern "C" fn(user_data: *mut c_void, fetch: &herdgate_fetch)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

owns_user_data!(herdgate_fetcher);

/// The duty to end a deferred fetch, with `herdgate_permit_complete` or `herdgate_permit_free`.
/// Any thread may do so, also after the call, its loop and its cache are gone.
pub struct herdgate_permit(Arc<herdgate_fetch>);

/// Lets the fetch go on after the fetcher returns. Call it once, inside the fetcher; otherwise it
/// gives NULL. `canceller` may be all zeroes.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_fetch_defer(
    fetch: Option<&herdgate_fetch>,
    canceller: herdgate_canceller,
) -> Option<Box<herdgate_permit>> {
    let fetch = fetch?.this.upgrade()?;
    let mut progress = fetch.progress();
    if mem::replace(&mut progress.deferred, true) {
        return None;
    }
    progress.canceller = Some(canceller);
    drop(progress);
    Some(Box::new(herdgate_permit(fetch)))
}

/// The fetch on which to set the value or the failure.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_permit_fetch(permit: Option<&herdgate_permit>) -> Option<&herdgate_fetch> {
    permit.map(|permit| &*permit.0)
}

/// Ends the fetch with what was set on it, and frees the permit. It does not block.
/// After a cancellation a value still serves the other callers, but a failure does not reach them.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_permit_complete(permit: Option<Box<herdgate_permit>>) {
    if let Some(permit) = permit {
        or_default(|| permit.0.complete());
    }
}

/// Gives the fetch up: its call gets HERDGATE_CANCELLED, and the newest waiter takes over.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_permit_free(permit: Option<Box<herdgate_permit>>) {
    if let Some(permit) = permit {
        or_default(|| drop(permit.0.take_lead()));
    }
}

/// Runs the fetcher for `keys`, and gives the step that follows. Dropping this cancels the fetch.
pub(crate) async fn run_fetcher(
    fetcher: &herdgate_fetcher,
    core: &Cache,
    permit: Permit,
    keys: Vec<String>,
    is_batch: bool,
) -> Result<Step> {
    let (next, mut ended) = oneshot::channel();
    let fetch = Arc::new_cyclic(|this| herdgate_fetch {
        context: permit.fetch().clone(),
        core: core.clone(),
        keys,
        is_batch,
        this: this.clone(),
        progress: Mutex::new(Progress { lead: Some(Lead { permit, next }), ..Progress::default() }),
    });
    if let Some(ask_origin) = fetcher.fetch {
        let _inside = fetch.context.enter();
        ask_origin(fetcher.user_data, &fetch);
    }

    let canceller = fetch.progress().canceller.take();
    let Some(canceller) = canceller else {
        fetch.complete();
        return ended.await.unwrap_or_else(given_up);
    };
    let deferred = DeferredFetch { fetch, canceller };
    let expired = deferred.fetch.context.expired();
    if let Either::Left((step, _)) = select(&mut ended, expired).await {
        return step.unwrap_or_else(given_up);
    }
    let Some(lead) = deferred.fetch.take_lead() else {
        return ended.await.unwrap_or_else(given_up);
    };
    deferred.cancel();
    lead.permit.time_out()
}

impl herdgate_fetch {
    fn take_lead(&self) -> Option<Lead> {
        self.progress().lead.take()
    }

    fn complete(&self) {
        let mut progress = self.progress();
        let (failure, unwanted) = (progress.failure.take(), progress.unwanted);
        let values = mem::take(&mut progress.values);
        drop(progress);
        let Some(Lead { permit, next }) = self.take_lead() else {
            return;
        };
        let step = match failure.or_else(|| (values.is_empty() && !self.is_batch).then(|| no_value(&self.core))) {
            None => {
                let positions: HashMap<_, _> = self.keys.iter().zip(0..).collect();
                let answers = values.into_iter().map(|(key, value)| (positions.get(&key).copied().ok_or(key), value));
                permit.complete_by_id(answers, Value::not_found())
            }
            // The failure is most likely the cancellation, which must not reach other callers.
            Some(_) if unwanted => return,
            Some(failure) => permit.fail(failure),
        };
        // If the call has gone, dropping the step releases whatever it holds.
        drop(next.send(step));
    }
}

fn no_value(cache: &Cache) -> Error {
    // A fetcher may give up when it sees that the cache is closing, which is no mistake to log.
    if cache.health().closed {
        return Error::new(ErrorKind::Closed, "the cache was closed before the fetcher gave a value");
    }
    let message =
        "the fetcher gave no value: call herdgate_fetch_set_value, herdgate_fetch_fail or herdgate_fetch_defer";
    Error::new(ErrorKind::InvalidValue, message)
}

/// Tells a deferred fetch when its call stops waiting. The fetch keeps its lead until it ends or
/// times out, so that the origin never sees two at once.
struct DeferredFetch {
    fetch: Arc<herdgate_fetch>,
    canceller: herdgate_canceller,
}

impl DeferredFetch {
    fn cancel(&self) {
        self.fetch.progress().unwanted = true;
        if let Some(cancel) = self.canceller.cancel {
            cancel(self.canceller.user_data);
        }
    }
}

impl Drop for DeferredFetch {
    fn drop(&mut self) {
        let is_running = self.fetch.progress().lead.is_some();
        if is_running {
            self.cancel();
        }
    }
}

fn given_up(_: oneshot::Canceled) -> Result<Step> {
    let message = "the fetch's permit was freed without being completed: end it with herdgate_permit_complete";
    Err(Error::new(ErrorKind::Cancelled, message))
}
