//! One JavaScript environment's connection to the core: it ends fetches, and reports on calls that waited.

use std::cell::RefCell;
use std::rc::Rc;

use herdgate::{Permit, Trace, Value};
use napi::bindgen_prelude::{Buffer, BufferSlice, Either, Float64Array, Function, Unknown};
use napi::{Env, Result};
use napi_derive::napi;

use crate::calls::Calls;
use crate::report::Report;
use crate::settings::{self, Settings};
use crate::status::Inspection;
use crate::tracing::Span;
use crate::value::value;
use crate::waking;

/// All caches of a thread share one bridge. Its methods that return a `u32` write a report, and return its length.
#[napi]
pub struct Bridge {
    pub(crate) calls: Rc<RefCell<Calls>>,
}

#[napi]
impl Bridge {
    /// `on_wake` is called when there is something to drain. It does not keep the process alive.
    /// `has_libuv` is false in the runtimes that only imitate Node.
    #[napi(constructor)]
    pub fn new(env: &Env, on_wake: Function<(), ()>, numbers: Buffer, bytes: Buffer, has_libuv: bool) -> Result<Self> {
        let queue = waking::queue(env, &on_wake, has_libuv)?;
        Ok(Self { calls: Rc::new(RefCell::new(Calls::new(queue, Report::new(numbers, bytes)))) })
    }

    /// Reports on every call that has been woken.
    #[napi(catch_unwind)]
    pub fn drain(&self) -> u32 {
        self.calls.borrow_mut().drain()
    }

    /// Ends a fetch with its fetcher's value.
    #[napi(catch_unwind)]
    pub fn complete(&self, call: u32, permit: u32, found: bool, bytes: Unknown) -> Result<u32> {
        let value = value(found, bytes)?;
        Ok(self.calls.borrow_mut().settle(call, permit, |permit| permit.complete(value)))
    }

    /// Ends a batch's fetch. Each answer has its index among the wanted keys, or else the id that was not asked for.
    #[napi(catch_unwind)]
    pub fn complete_by_id(
        &self,
        call: u32,
        permit: u32,
        answers: Vec<(Either<u32, String>, bool, Unknown)>,
    ) -> Result<u32> {
        let mut values = Vec::with_capacity(answers.len());
        for (index, found, bytes) in answers {
            let index = match index {
                Either::A(index) => Ok(index as usize),
                Either::B(id) => Err(id),
            };
            values.push((index, value(found, bytes)?));
        }
        let omitted = Value { found: false, bytes: Default::default() };
        Ok(self.calls.borrow_mut().settle(call, permit, |permit| permit.complete_by_id(values, omitted)))
    }

    /// Ends a fetch with the value that JavaScript keeps under `thrown`. If it fails `alone`, waiters take over.
    #[napi(catch_unwind)]
    pub fn fail(&self, call: u32, permit: u32, thrown: u32, class: String, alone: bool) -> u32 {
        let mut calls = self.calls.borrow_mut();
        let error = calls.thrown.error_for(thrown, &class);
        calls.settle(call, permit, |permit| if alone { permit.fail_alone(error) } else { permit.fail(error) })
    }

    /// Says that the error with which a fetch is about to fail is the origin's answer.
    #[napi(catch_unwind)]
    pub fn make_failure_final(&self, permit: u32) {
        if let Some(fetch) = self.calls.borrow().fetch(permit) {
            fetch.make_failure_final();
        }
    }

    /// Ends a fetch whose deadline has passed.
    #[napi(catch_unwind)]
    pub fn time_out(&self, call: u32, permit: u32) -> u32 {
        self.calls.borrow_mut().settle(call, permit, Permit::time_out)
    }

    /// Copies the bytes of a reported entry to the shared buffer.
    #[napi(catch_unwind)]
    pub fn share_payload(&self, index: u32) {
        self.calls.borrow_mut().report.share_payload(index as usize);
    }

    /// The numbers of a report that is too long for the shared buffer.
    #[napi]
    pub fn long_report(&self) -> Float64Array {
        std::mem::take(&mut self.calls.borrow_mut().report.numbers).into()
    }

    /// The bytes of a reported entry that are too many for the shared buffer.
    #[napi(catch_unwind)]
    pub fn payload<'env>(&self, env: &'env Env, index: u32) -> Result<BufferSlice<'env>> {
        BufferSlice::copy_from(env, self.calls.borrow().report.entries[index as usize].bytes())
    }

    /// The text of a reported error.
    #[napi(catch_unwind)]
    pub fn error(&self, index: u32) -> String {
        self.calls.borrow().report.errors[index as usize].clone()
    }

    /// A reported list of a key's variants.
    #[napi(catch_unwind)]
    pub fn inspections(&self, index: u32) -> Vec<Inspection> {
        self.calls.borrow().report.inspections[index as usize].iter().cloned().map(Inspection::from).collect()
    }

    /// Whether the latest plain read went past memory. Redis may have answered it in the call's own report even so.
    #[napi(catch_unwind)]
    pub fn was_deferred(&self) -> bool {
        self.calls.borrow().was_deferred
    }

    /// Returns the id of a new trace, for the lookups of one call.
    #[napi(catch_unwind)]
    pub fn begin_trace(&self) -> u32 {
        self.calls.borrow_mut().add_trace()
    }

    /// Forgets a trace, and returns its spans.
    #[napi(catch_unwind)]
    pub fn end_trace(&self, trace: u32) -> Vec<Span> {
        let trace = self.calls.borrow_mut().remove_trace(trace);
        trace.iter().flat_map(Trace::take_spans).map(Span::from).collect()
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

    /// Changes how a fetch's result is stored. Does nothing once the fetch has ended.
    #[napi(catch_unwind)]
    pub fn adjust(&self, permit: u32, given: Settings) -> Result<()> {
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

    /// Says that a fetch reads from a snapshot which may be as old as `moment`.
    #[napi(catch_unwind)]
    pub fn read_as_of(&self, permit: u32, moment: f64) {
        if let Some(fetch) = self.calls.borrow().fetch(permit) {
            fetch.read_as_of(moment as u64);
        }
    }
}
