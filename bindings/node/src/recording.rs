//! A record of the cached calls that come before a fetch, for that fetch to inherit.

use std::cell::RefCell;
use std::rc::Rc;

use herdgate::Fetch;
use napi_derive::napi;

use crate::calls::Calls;

/// Calls name it as their parent by its id, as they do a permit, until it ends.
#[napi]
pub struct Recording {
    fetch: Fetch,
    id: u32,
    calls: Rc<RefCell<Calls>>,
}

#[napi]
impl Recording {
    /// The parent to give the calls that are to be recorded.
    #[napi]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Makes a permit's fetch inherit the recorded calls. It is too late for one that has ended.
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

impl Recording {
    pub(crate) fn new(calls: &Rc<RefCell<Calls>>, fetch: Fetch) -> Self {
        Self { id: calls.borrow_mut().add_recording(fetch.clone()), fetch, calls: calls.clone() }
    }
}
