//! One environment's connection to the core: its wake-ups, its reports, its permits and its rides.

use std::cell::RefCell;
use std::rc::Rc;

use herdgate::{Permit, Value};
use napi::bindgen_prelude::{Buffer, BufferSlice, Float64Array, Function};
use napi::{Env, Result};
use napi_derive::napi;

use crate::calls::Calls;
use crate::http::Page;
use crate::report::Report;
use crate::settings::{self, Given};
use crate::waking;

/// Each method that returns a `u32` has written a report of that length.
#[napi]
pub struct Port {
    pub(crate) calls: Rc<RefCell<Calls>>,
}

#[napi]
impl Port {
    /// `on_wake` is called when there is something to `drain`. It does not keep the process alive.
    /// `has_libuv` is false in the runtimes that only imitate Node.
    #[napi(constructor)]
    pub fn new(env: &Env, on_wake: Function<(), ()>, numbers: Buffer, bytes: Buffer, has_libuv: bool) -> Result<Self> {
        let queue = waking::queue(env, &on_wake, has_libuv)?;
        Ok(Self { calls: Rc::new(RefCell::new(Calls::new(queue, Report::new(numbers, bytes)))) })
    }

    /// Reports on every call that has moved on.
    #[napi(catch_unwind)]
    pub fn drain(&self) -> u32 {
        self.calls.borrow_mut().drain()
    }

    /// The numbers of a report that is too long for the shared buffer.
    #[napi]
    pub fn long_report(&self) -> Float64Array {
        std::mem::take(&mut self.calls.borrow_mut().report.numbers).into()
    }

    /// The bytes of a reported entry that are not in the shared buffer.
    #[napi(catch_unwind)]
    pub fn payload<'env>(&self, env: &'env Env, index: u32) -> Result<BufferSlice<'env>> {
        BufferSlice::copy_from(env, self.calls.borrow().report.entries[index as usize].bytes())
    }

    /// A reported entry as a stored response, if it is one.
    #[napi(catch_unwind)]
    pub fn page(&self, index: u32) -> Option<Page> {
        herdgate::http::Page::open(&self.calls.borrow().report.entries[index as usize]).map(Page)
    }

    /// The text of a reported error.
    #[napi(catch_unwind)]
    pub fn error(&self, index: u32) -> String {
        self.calls.borrow().report.errors[index as usize].clone()
    }

    /// Ends a call's wait.
    #[napi(catch_unwind)]
    pub fn cancel(&self, call: u32) {
        self.calls.borrow_mut().cancel(call);
    }

    /// Gives up a permit, so that a waiter takes over.
    #[napi(catch_unwind)]
    pub fn release(&self, permit: u32) {
        self.calls.borrow_mut().release(permit);
    }

    /// The fetcher returned a value.
    #[napi(catch_unwind)]
    pub fn complete(&self, call: u32, permit: u32, bytes: &[u8], found: bool) -> u32 {
        self.calls.borrow_mut().settle(call, permit, |permit| permit.complete(value(bytes, found)))
    }

    /// A batch's fetcher returned a value for each wanted key.
    #[napi(catch_unwind)]
    pub fn complete_many(&self, call: u32, permit: u32, bytes: Vec<&[u8]>, found: Vec<bool>) -> u32 {
        self.calls.borrow_mut().settle(call, permit, |permit| permit.complete_many(values(bytes, found).collect()))
    }

    /// The fetcher threw the value that JavaScript keeps as `thrown`. If `alone`, waiters take over.
    #[napi(catch_unwind)]
    pub fn fail(&self, call: u32, permit: u32, thrown: u32, alone: bool) -> u32 {
        let mut calls = self.calls.borrow_mut();
        let error = calls.thrown.stand_in(thrown);
        calls.settle(call, permit, |permit| if alone { permit.fail_alone(error) } else { permit.fail(error) })
    }

    /// The fetch's deadline has passed.
    #[napi(catch_unwind)]
    pub fn time_out(&self, call: u32, permit: u32) -> u32 {
        self.calls.borrow_mut().settle(call, permit, Permit::time_out)
    }

    /// Changes how a fetch's result is stored. It is too late for one that has ended.
    #[napi(catch_unwind)]
    pub fn adjust(&self, permit: u32, given: Given) -> Result<()> {
        let fetch = self.calls.borrow().fetch(permit).cloned();
        fetch.map_or(Ok(()), |fetch| settings::apply(given, |name, value, dialect| fetch.set(name, value, dialect)))
    }

    /// Keeps a fetch's outcome from being stored or shared.
    #[napi(catch_unwind)]
    pub fn make_private(&self, permit: u32) {
        if let Some(fetch) = self.calls.borrow().fetch(permit) {
            fetch.make_private();
        }
    }

    /// Issues the ticket under which callers may board a ride, and returns its life.
    #[napi(catch_unwind)]
    pub fn ride_ticket(&self, ride: u32) -> f64 {
        let mut calls = self.calls.borrow_mut();
        let Some((cache, ticket)) = calls.ride(ride).map(|(cache, ride)| (cache.clone(), ride.ticket())) else {
            return 0.0;
        };
        calls.report.ticket(&cache, Some(ticket))
    }

    /// Begins a call that waits for a ride's callers.
    #[napi(catch_unwind)]
    pub fn follow_ride(&self, call: u32, ride: u32) -> u32 {
        self.calls.borrow_mut().follow(call, ride)
    }

    /// That many more callers have boarded a ride.
    #[napi(catch_unwind)]
    pub fn count_riders(&self, ride: u32, riders: u32) {
        if let Some((_, ride)) = self.calls.borrow().ride(ride) {
            ride.count(riders.into());
        }
    }

    /// A ride has no callers left.
    #[napi(catch_unwind)]
    pub fn end_ride(&self, ride: u32) {
        self.calls.borrow_mut().end_ride(ride);
    }
}

pub(crate) fn value(bytes: &[u8], found: bool) -> Value {
    Value { bytes: bytes.to_vec().into(), found }
}

pub(crate) fn values(bytes: Vec<&[u8]>, found: Vec<bool>) -> impl Iterator<Item = Value> {
    bytes.into_iter().zip(found).map(|(bytes, found)| value(bytes, found))
}
