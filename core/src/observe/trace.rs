//! Records what a read-through call waited for, so that a binding can give it to its host's tracer.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::host::lock;

/// The outcome of a span that its call has not ended.
const CANCELLED: &str = "cancelled";

/// One stretch of a call in which it waited for Redis, or for another caller.
#[derive(Clone, Debug)]
pub struct Span {
    /// One of "herdgate.lookup", "herdgate.wait" and "herdgate.store".
    pub name: &'static str,
    /// Whether it was a call to Redis.
    pub is_redis: bool,
    /// One of "hit", "miss", "stale", "coalesced", "ok", "timeout", "error" and "cancelled".
    pub outcome: &'static str,
    /// When it began.
    pub started: SystemTime,
    /// When it ended.
    pub ended: SystemTime,
}

/// What a call can be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Redis is asked for the entry or the lease. That includes the queue for a slot.
    Lookup,
    /// Another caller is fetching, or without Redis holds the slot.
    Wait,
    /// The call's own result is being committed.
    Store,
}

/// Collects the spans of one call. Clones share them.
#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Spans>>);

#[derive(Default)]
struct Spans {
    open: Option<(Phase, SystemTime)>,
    ended: Vec<Span>,
}

impl Trace {
    /// Makes a trace for one call's [`Caller`](crate::Caller).
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the spans, once the call has ended or been given up. A memory hit has none.
    pub fn take_spans(&self) -> Vec<Span> {
        let mut spans = lock(&self.0);
        spans.end(|_| CANCELLED);
        std::mem::take(&mut spans.ended)
    }

    /// Begins a span, unless the call is in this phase already.
    pub(crate) fn enter(&self, phase: Phase) {
        let mut spans = lock(&self.0);
        if spans.open.is_none_or(|(open, _)| open != phase) {
            spans.end(Phase::without_answer);
            spans.open = Some((phase, SystemTime::now()));
        }
    }

    pub(crate) fn end(&self, outcome: impl FnOnce(Phase) -> &'static str) {
        lock(&self.0).end(outcome);
    }
}

impl Spans {
    fn end(&mut self, outcome: impl FnOnce(Phase) -> &'static str) {
        let Some((phase, started)) = self.open.take() else { return };
        let (name, is_redis) = match phase {
            Phase::Lookup => ("herdgate.lookup", true),
            Phase::Wait => ("herdgate.wait", false),
            Phase::Store => ("herdgate.store", true),
        };
        self.ended.push(Span { name, is_redis, outcome: outcome(phase), started, ended: SystemTime::now() });
    }
}

impl Phase {
    /// Returns the outcome of a phase that answered the call.
    pub fn with_answer(self) -> &'static str {
        match self {
            Self::Lookup => "hit",
            Self::Wait => "coalesced",
            Self::Store => "ok",
        }
    }

    /// Returns the outcome of a phase after which the call has to fetch, or to wait for something else.
    pub fn without_answer(self) -> &'static str {
        if self == Self::Store { "ok" } else { "miss" }
    }
}
