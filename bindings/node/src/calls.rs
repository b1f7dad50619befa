//! Keeps one JavaScript environment's waiting calls, permits, recordings and traces, and reports each call's steps.

use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use herdgate::{Cache, Entry, Fetch, Inspection, Pending, Permit, Result, Step, Trace, WakeQueue};

use crate::report::{Record, Report};
use crate::thrown::{self, ThrownValues};

/// The id of a call whose caller has gone: its outcome is dropped.
const NOBODY: u32 = 0;
/// Marks a woken id as a cache's, not a call's.
const LOGS: u64 = 1 << 32;

/// The core's answer to a call.
pub enum Outcome {
    Step(Step),
    Entries(Vec<Option<Entry>>),
    Number(f64),
    Inspections(Vec<Inspection>),
    Later(Pending<Outcome>),
}

/// The calls of one environment, used only on its own thread. Each method that returns a `u32` writes a new
/// report, and returns its length.
pub struct Calls {
    pub report: Report,
    pub thrown: Arc<ThrownValues>,
    /// Whether the core lacked an answer at hand for the call that began last.
    pub was_deferred: bool,
    queue: Arc<WakeQueue>,
    /// Indexed by the id of a call. JavaScript reuses ids, so the list stays short.
    waiters: Vec<Waiter>,
    permits: HashMap<u32, (Cache, Permit)>,
    recordings: HashMap<u32, Fetch>,
    traces: HashMap<u32, Trace>,
    /// The id of the latest permit, recording or trace.
    last_id: u32,
}

struct Waiter {
    waker: Waker,
    wait: Option<(Cache, Wait)>,
}

/// A step has a variant of its own, since converting a `Pending` allocates.
enum Wait {
    Step(Pending<Step>),
    Outcome(Pending<Outcome>),
}

impl Calls {
    pub fn new(queue: Arc<WakeQueue>, report: Report) -> Self {
        let thrown = ThrownValues::new(queue.waker(NOBODY.into()));
        Self {
            report,
            was_deferred: false,
            queue,
            waiters: Vec::new(),
            permits: HashMap::default(),
            recordings: HashMap::default(),
            traces: HashMap::default(),
            last_id: 0,
            thrown,
        }
    }

    /// Reports an outcome now if it is ready, and otherwise in a later `drain`.
    pub fn start(&mut self, call: u32, cache: &Cache, outcome: Result<Outcome>) -> u32 {
        self.was_deferred = matches!(outcome, Ok(Outcome::Later(_)));
        self.reporting(|calls| calls.deliver(call, cache, outcome))
    }

    /// Ends a permit with `settle`, and goes on with the call from the step that it returns.
    pub fn settle(&mut self, call: u32, permit: u32, settle: impl FnOnce(Permit) -> Result<Step>) -> u32 {
        self.reporting(|calls| {
            if let Some((cache, permit)) = calls.permits.remove(&permit) {
                calls.deliver(call, &cache, settle(permit).map(Outcome::Step));
            }
        })
    }

    /// Reports on everything that has been woken.
    pub fn drain(&mut self) -> u32 {
        self.reporting(|calls| {
            for woken in calls.queue.drain() {
                let id = woken as u32;
                if woken & LOGS != 0 {
                    calls.report.record(Record::Logs, id, &[]);
                } else if let Some((cache, wait)) = calls.take_wait(id) {
                    calls.poll(id, cache, wait);
                }
            }
        })
    }

    pub fn cancel(&mut self, call: u32) {
        self.take_wait(call);
    }

    pub fn release(&mut self, permit: u32) {
        self.permits.remove(&permit);
    }

    /// Returns the id under which [`fetch`](Self::fetch) finds the recording.
    pub fn add_recording(&mut self, recording: Fetch) -> u32 {
        let id = self.next_id();
        self.recordings.insert(id, recording);
        id
    }

    pub fn remove_recording(&mut self, id: u32) {
        self.recordings.remove(&id);
    }

    /// The fetch of a permit that is still out, or a recording that has not ended.
    pub fn fetch(&self, id: u32) -> Option<&Fetch> {
        self.permits.get(&id).map(|(_, permit)| permit.fetch()).or_else(|| self.recordings.get(&id))
    }

    /// Returns the id under which [`trace`](Self::trace) finds a new trace.
    pub fn add_trace(&mut self) -> u32 {
        let id = self.next_id();
        self.traces.insert(id, Trace::new());
        id
    }

    pub fn trace(&self, id: u32) -> Option<&Trace> {
        self.traces.get(&id)
    }

    pub fn remove_trace(&mut self, id: u32) -> Option<Trace> {
        self.traces.remove(&id)
    }

    /// Returns a waker that makes the next `drain` report that `cache` has logs.
    pub fn log_waker(&self, cache: u32) -> Waker {
        self.queue.waker(LOGS | u64::from(cache))
    }

    fn reporting(&mut self, write: impl FnOnce(&mut Self)) -> u32 {
        self.report.begin();
        write(self);
        for id in self.thrown.take_released() {
            self.report.record(Record::Released, id, &[]);
        }
        self.report.end()
    }

    fn take_wait(&mut self, call: u32) -> Option<(Cache, Wait)> {
        self.waiters.get_mut(call as usize)?.wait.take()
    }

    fn poll(&mut self, call: u32, cache: Cache, mut wait: Wait) {
        let new_ids = self.waiters.len() as u64..=call.into();
        self.waiters.extend(new_ids.map(|id| Waiter { waker: self.queue.waker(id), wait: None }));
        let waiter = &mut self.waiters[call as usize];
        let polled = match &mut wait {
            Wait::Step(step) => self.queue.poll(step, &waiter.waker).map_ok(Outcome::Step),
            Wait::Outcome(outcome) => self.queue.poll(outcome, &waiter.waker),
        };
        match polled {
            Poll::Ready(outcome) => self.deliver(call, &cache, outcome),
            Poll::Pending => waiter.wait = Some((cache, wait)),
        }
    }

    fn deliver(&mut self, call: u32, cache: &Cache, outcome: Result<Outcome>) {
        match outcome {
            _ if call == NOBODY => {}
            Ok(Outcome::Step(step)) => self.step(call, cache, step),
            Ok(Outcome::Entries(entries)) => self.report.entries(call, cache, entries.into_iter()),
            Ok(Outcome::Number(number)) => self.report.record(Record::Number, call, &[number]),
            Ok(Outcome::Inspections(variants)) => self.report.inspected(call, variants),
            Ok(Outcome::Later(outcome)) => self.poll(call, cache.clone(), Wait::Outcome(outcome)),
            Err(error) => match thrown::id_of(&error) {
                Some(id) => self.report.record(Record::Thrown, call, &[id.into()]),
                None => self.report.error(call, &error),
            },
        }
    }

    fn step(&mut self, call: u32, cache: &Cache, step: Step) {
        match step {
            Step::Hit(entry) => self.report.entries(call, cache, [Some(entry)].into_iter()),
            Step::Hits(entries) => self.report.entries(call, cache, entries.into_iter().map(Some)),
            Step::Lead(permit) => self.report_permit(Record::Lead, call, cache, permit),
            Step::Background(permit, next) => {
                self.report_permit(Record::Background, call, cache, permit);
                self.step(call, cache, *next);
            }
            Step::Wait(step) => self.poll(call, cache.clone(), Wait::Step(step)),
        }
    }

    fn report_permit(&mut self, kind: Record, call: u32, cache: &Cache, permit: Permit) {
        let id = self.next_id();
        self.report.permit(kind, call, id, &permit);
        self.permits.insert(id, (cache.clone(), permit));
    }

    /// Returns an id that V8 can keep as an unboxed integer. It is never 0, which means "none".
    fn next_id(&mut self) -> u32 {
        self.last_id = self.last_id % (1 << 30) + 1;
        self.last_id
    }
}
