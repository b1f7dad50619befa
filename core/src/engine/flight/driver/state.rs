//! What a flight's driver keeps between its steps.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::engine::Engine;
use crate::engine::flight::id::{FlightId, Sharing};
use crate::engine::flight::remote::RemoteFetch;
use crate::engine::flight::slots::{SlotShare, Slots};
use crate::engine::flight::state::Flight;
use crate::fleet::Release;

pub(super) struct Driver {
    pub engine: Arc<Engine>,
    pub id: FlightId,
    /// This is `None` if the flight does without Redis.
    pub variant: Option<u64>,
    /// The slots that are kept for the next leader.
    pub slots: Slots,
    pub queue_deadline: Option<Instant>,
    /// Redis had no free slot for a caller that may not queue.
    pub was_turned_away: bool,
    /// The token under which Redis may list the flight, as a waiter or a lease.
    pub listed: Option<u64>,
    pub has_lease: bool,
}

/// What the driver does before it asks Redis again.
pub(super) enum Next {
    End,
    Ask,
    /// Wait for another process's fetch.
    WaitForLease(Arc<Notify>),
    /// Wait for an earlier fetch of the key in this process.
    WaitForTurn(Arc<Notify>),
    Queue(Queueing),
}

/// A wait for a slot.
pub(super) struct Queueing {
    pub share: Arc<SlotShare>,
    /// Without a deadline, the flight only tries for a free slot.
    pub deadline: Option<Instant>,
    pub wakeup: Arc<Notify>,
}

impl Driver {
    pub fn new(engine: &Arc<Engine>, id: FlightId, sharing: Sharing) -> Self {
        Self {
            engine: engine.clone(),
            id,
            variant: if let Sharing::Stored(variant) = sharing { engine.fleet().map(|_| variant) } else { None },
            slots: Slots::new(),
            queue_deadline: None,
            was_turned_away: false,
            listed: None,
            has_lease: false,
        }
    }

    pub fn with_flight<T>(&self, work: impl FnOnce(&mut Flight) -> T) -> Option<T> {
        self.engine.table.lock(self.id.shard).flights.get_mut(&self.id.number).map(work)
    }

    pub fn with_remote<T>(&self, work: impl FnOnce(&mut RemoteFetch) -> T) -> Option<T> {
        self.with_flight(|flight| flight.remote.as_deref_mut().map(work)).flatten()
    }

    pub fn stop_queueing(&mut self) {
        (self.slots, self.queue_deadline, self.was_turned_away) = (Slots::new(), None, false);
    }

    /// Gives up the flight's lease, or its place among the waiters in Redis.
    pub fn unlist(&mut self, why: Release<'_>) {
        self.has_lease = false;
        if let (Some(fleet), Some(variant), Some(token)) = (self.engine.fleet(), self.variant, self.listed.take()) {
            drop(fleet.release(&self.id.key, variant, token, why));
        }
    }
}
