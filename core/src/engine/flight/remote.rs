//! What a flight knows of the fetch in another process that it waits for.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::waiters::Waiter;
use crate::fleet::Overtaken;

/// Forgetting an older request only makes its waiters seem to have come later.
const REQUESTS_KEPT: usize = 32;

pub(crate) struct RemoteFetch {
    pub waiting_since: Instant,
    /// When to ask Redis again, unless a renewal comes first.
    pub lapses: Instant,
    /// The token of the void lease whose result will still answer all waiters, or 0.
    pub awaited: u64,
    pub quick_failures: u32,
    /// Results that the driver has yet to read.
    pub overtaken: Vec<Overtaken>,
    requests: VecDeque<TimedRequest>,
}

/// A request to Redis, by which the calls that came before it are placed on Redis's clock.
#[derive(Clone, Copy)]
pub(crate) struct TimedRequest {
    /// The number of the flight's newest waiter when the request was sent.
    pub last_waiter: u64,
    /// The flight's `invalidations`, and the bus's generation, at that time.
    pub invalidations: u32,
    pub generation: u64,
    /// Redis's time when it ran the request.
    pub time: u64,
}

impl RemoteFetch {
    pub fn new() -> Self {
        let (now, requests) = (Instant::now(), VecDeque::new());
        Self { waiting_since: now, lapses: now, awaited: 0, quick_failures: 0, overtaken: Vec::new(), requests }
    }

    pub fn note_request(&mut self, request: TimedRequest) {
        if self.requests.len() == REQUESTS_KEPT {
            self.requests.pop_front();
        }
        self.requests.push_back(request);
    }

    /// Returns a time such that the caller had heard of no later invalidation of the key when it came.
    pub fn asked_at(&self, waiter: &Waiter) -> Option<u64> {
        let covers = |request: &&TimedRequest| {
            waiter.baseline.is_some_and(|baseline| baseline.generation == request.generation)
                && request.invalidations >= waiter.invalidations
        };
        self.requests.iter().find(covers).map(|request| request.time)
    }

    /// Returns true if the waiter came before the key's invalidation that overtook the result.
    pub fn may_answer(&self, number: u64, waiter: &Waiter, result: &Overtaken) -> bool {
        // A flight hears nothing of the result's parts, so only a request after the waiter came will do then.
        let time = match result.has_parts {
            true => self.requests.iter().find(|request| request.last_waiter >= number).map(|request| request.time),
            false => self.asked_at(waiter),
        };
        time.is_some_and(|time| time < result.until)
    }
}
