//! One environment's connection to the core: its orders, its reports and its wake-ups.

use std::cell::RefCell;
use std::rc::Rc;

use napi::bindgen_prelude::{Buffer, BufferSlice, Float64Array, Function};
use napi::{Env, Result};
use napi_derive::napi;

use crate::calls::Calls;
use crate::http::Page;
use crate::operands::Operands;
use crate::orders::{self, Order};
use crate::recording::Recording;
use crate::report::Report;
use crate::settings::{self, Settings};
use crate::view::{View, Views};
use crate::{throw, waking};

/// What is asked seldom is a method here, and the rest is an order.
#[napi]
pub struct Bridge {
    pub(crate) calls: Rc<RefCell<Calls>>,
    pub(crate) views: Rc<RefCell<Views>>,
}

#[napi]
impl Bridge {
    /// `on_wake` is called when there is something to drain. It does not keep the process alive.
    /// `has_libuv` is false in the runtimes that only imitate Node.
    #[napi(constructor)]
    pub fn new(env: &Env, on_wake: Function<(), ()>, numbers: Buffer, bytes: Buffer, has_libuv: bool) -> Result<Self> {
        let queue = waking::queue(env, &on_wake, has_libuv)?;
        Ok(Self { calls: Rc::new(RefCell::new(Calls::new(queue, Report::new(numbers, bytes)))), views: Rc::default() })
    }

    /// The function that carries out an order. Its operands are in `shared`, or else in a second argument.
    #[napi]
    pub fn executor<'env>(&self, env: &'env Env, shared: Buffer) -> Result<Function<'env, (), f64>> {
        let (calls, views) = (self.calls.clone(), self.views.clone());
        env.create_function_from_closure("execute", move |context| {
            let operands: &[u8] = if context.length() > 1 { context.get(1)? } else { &shared };
            let order: Order = context.get(0)?;
            Ok(orders::carry_out(order, &mut Operands(operands), &mut calls.borrow_mut(), &views.borrow()))
        })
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

    /// Changes how a fetch's result is stored. It is too late for one that has ended.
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

    /// Starts a recording for a fetch of a view's cache.
    #[napi(catch_unwind)]
    pub fn record_reads(&self, view: &View) -> Result<Recording> {
        Ok(Recording::new(&self.calls, view.cache.record_reads().map_err(throw)?))
    }
}
