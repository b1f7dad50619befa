//! A record of the cached calls that come before a fetch, for that fetch to inherit.

use std::cell::RefCell;
use std::rc::Rc;

use herdgate::Fetch;
use napi::Result;
use napi_derive::napi;

use crate::calls::Calls;
use crate::throw;
use crate::view::View;

/// Records each call that gives the recording's id as its parent, until it ends.
#[napi]
pub struct Recording {
    fetch: Fetch,
    id: u32,
    calls: Rc<RefCell<Calls>>,
}

#[napi]
impl Recording {
    /// Starts a recording for a fetch of a view's cache.
    #[napi(constructor, catch_unwind)]
    pub fn new(view: &View) -> Result<Self> {
        let fetch = view.cache.record_reads().map_err(throw)?;
        let id = view.calls.borrow_mut().add_recording(fetch.clone());
        Ok(Self { fetch, id, calls: view.calls.clone() })
    }

    /// The parent to give the calls that are to be recorded.
    #[napi]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Makes a permit's fetch inherit the recorded calls. Does nothing once the fetch has ended.
    #[napi(catch_unwind)]
    pub fn include_in(&self, permit: u32) {
        if let Some(fetch) = self.calls.borrow().fetch(permit) {
            fetch.include(&self.fetch);
        }
    }

    /// Stops recording. What was recorded can still be included.
    #[napi(catch_unwind)]
    pub fn end(&self) {
        self.fetch.end_recording();
        self.calls.borrow_mut().remove_recording(self.id);
    }
}
