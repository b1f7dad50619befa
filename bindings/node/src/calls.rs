//! The calls that wait and the permits that are out, for one JavaScript environment.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use herdgate::{Cache, Entry, Error, Fetch, Pending, Permit, Result, Step, Ticket, WakeQueue};

use crate::report::{Record, Report};

/// The id of a call whose caller has gone: its outcome is dropped.
const NOBODY: u32 = 0;
/// Marks a woken id as a cache's, not a call's.
const LOGS: u64 = 1 << 32;

/// What a call comes to.
pub enum Outcome {
    Step(Step),
    Entries(Vec<Option<Entry>>),
    Number(f64),
    /// A hit on the entry that JavaScript holds, with its next ticket.
    Renewed(Entry, Ticket),
}

/// Used only on the environment's own thread. Each method that returns a `u32` writes a new
/// report, and returns its length.
pub struct Calls {
    pub report: Report,
    queue: Arc<WakeQueue>,
    /// Whether the loop watches the queue's descriptor.
    reads_sockets: bool,
    waiting: HashMap<u32, Waiting>,
    permits: HashMap<u32, (Cache, Permit)>,
    last_permit: u32,
    released: Arc<Released>,
}

struct Waiting {
    cache: Cache,
    pending: Pending<Outcome>,
    waker: Waker,
}

impl Calls {
    pub fn new(queue: Arc<WakeQueue>, reads_sockets: bool, report: Report) -> Self {
        let released = Arc::new(Released { ids: Mutex::default(), waker: queue.waker(NOBODY.into()) });
        Self {
            report,
            queue,
            reads_sockets,
            waiting: HashMap::default(),
            permits: HashMap::default(),
            last_permit: 0,
            released,
        }
    }

    /// Reports an outcome, or waits for it if it is a `Step::Wait`.
    pub fn start(&mut self, call: u32, cache: &Cache, outcome: Result<Outcome>) -> u32 {
        self.reporting(|calls| calls.deliver(call, cache, outcome))
    }

    /// Reports an outcome now if it is ready, and otherwise in a later `drain`.
    pub fn start_pending(&mut self, call: u32, cache: &Cache, pending: Pending<Outcome>) -> u32 {
        self.reporting(|calls| calls.wait(call, cache, pending))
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
                } else if let Some(waiting) = calls.waiting.remove(&id) {
                    calls.poll(id, waiting);
                }
            }
        })
    }

    pub fn cancel(&mut self, call: u32) {
        self.waiting.remove(&call);
    }

    pub fn release(&mut self, permit: u32) {
        self.permits.remove(&permit);
    }

    /// The fetch of a permit that is still out.
    pub fn fetch(&self, permit: u32) -> Option<&Fetch> {
        self.permits.get(&permit).map(|(_, permit)| permit.fetch())
    }

    /// An error that stands for the value which JavaScript keeps under `id`.
    pub fn thrown(&self, id: u32) -> Error {
        Error::fetcher(Thrown { id, released: self.released.clone() })
    }

    /// Waking it reports that `cache` has logs.
    pub fn log_waker(&self, cache: u32) -> Waker {
        self.queue.waker(LOGS | u64::from(cache))
    }

    fn reporting(&mut self, write: impl FnOnce(&mut Self)) -> u32 {
        self.report.begin();
        write(self);
        for id in self.released.ids.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            self.report.record(Record::Released, id, &[]);
        }
        self.report.end()
    }

    fn wait(&mut self, call: u32, cache: &Cache, pending: Pending<Outcome>) {
        self.poll(call, Waiting { cache: cache.clone(), pending, waker: self.queue.waker(call.into()) });
    }

    fn poll(&mut self, call: u32, mut waiting: Waiting) {
        let polled = match self.reads_sockets {
            true => self.queue.poll(&mut waiting.pending, &waiting.waker),
            false => Pin::new(&mut waiting.pending).poll(&mut Context::from_waker(&waiting.waker)),
        };
        match polled {
            Poll::Ready(outcome) => self.deliver(call, &waiting.cache, outcome),
            Poll::Pending => drop(self.waiting.insert(call, waiting)),
        }
    }

    fn deliver(&mut self, call: u32, cache: &Cache, outcome: Result<Outcome>) {
        match outcome {
            _ if call == NOBODY => {}
            Ok(Outcome::Step(step)) => self.step(call, cache, step),
            Ok(Outcome::Entries(entries)) => self.report.entries(call, cache, entries.into_iter()),
            Ok(Outcome::Number(number)) => self.report.record(Record::Number, call, &[number]),
            Ok(Outcome::Renewed(entry, ticket)) => self.report.renewal(call, cache, &entry, &ticket),
            Err(error) => match error.cause().and_then(|cause| cause.downcast_ref::<Thrown>()) {
                Some(thrown) => self.report.record(Record::Thrown, call, &[thrown.id.into()]),
                None => self.report.error(call, &error),
            },
        }
    }

    fn step(&mut self, call: u32, cache: &Cache, step: Step) {
        match step {
            Step::Hit(entry) => self.report.entries(call, cache, [Some(entry)].into_iter()),
            Step::Hits(entries) => self.report.entries(call, cache, entries.into_iter().map(Some)),
            Step::Lead(permit) => self.lend(Record::Lead, call, cache, permit),
            Step::Background(permit, next) => {
                self.lend(Record::Background, call, cache, permit);
                self.step(call, cache, *next);
            }
            Step::Wait(pending) => self.wait(call, cache, pending.map(Outcome::Step)),
        }
    }

    fn lend(&mut self, kind: Record, call: u32, cache: &Cache, permit: Permit) {
        // Small enough to be an unboxed integer in JavaScript, and never 0, which is "no permit".
        self.last_permit = self.last_permit % (1 << 30) + 1;
        self.report.permit(kind, call, self.last_permit, &permit);
        self.permits.insert(self.last_permit, (cache.clone(), permit));
    }
}

/// The thrown values that JavaScript may forget.
#[derive(Debug)]
struct Released {
    ids: Mutex<Vec<u32>>,
    waker: Waker,
}

/// Stands for whatever a fetcher threw, which never leaves JavaScript.
#[derive(Debug)]
struct Thrown {
    id: u32,
    released: Arc<Released>,
}

impl std::error::Error for Thrown {}

impl std::fmt::Display for Thrown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value thrown in JavaScript")
    }
}

impl Drop for Thrown {
    fn drop(&mut self) {
        let mut ids = self.released.ids.lock().unwrap_or_else(PoisonError::into_inner);
        ids.push(self.id);
        drop(ids);
        self.released.waker.wake_by_ref();
    }
}
