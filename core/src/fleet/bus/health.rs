use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use crate::host::lock;
use crate::time::Time;
use crate::validity::Revisions;
use crate::validity::last_moment;

/// A heartbeat that comes round proves the bus for this long after it was sent.
pub(crate) const HEARTBEAT_VALIDITY: Duration = Duration::from_millis(2500);

const NO_HEARTBEAT: Time = Time(i64::MIN);

/// Whether the bus would have told us of every invalidation, so that memory may be served unchecked.
pub(crate) struct BusHealth {
    /// This changes whenever messages may have been missed. Entries from another generation are suspect.
    generation: AtomicU64,
    /// Unlike a `watch`, this wakes its waiters in order, so that a simulated history replays.
    on_gap: Notify,
    /// The lock also guards changes to `generation`.
    alive_until: Mutex<Time>,
    /// The last moment before the current generation began.
    last_gap: AtomicU64,
    revisions: Arc<Revisions>,
}

impl BusHealth {
    pub fn new(revisions: Arc<Revisions>) -> Self {
        Self {
            generation: AtomicU64::new(0),
            on_gap: Notify::new(),
            alive_until: Mutex::new(NO_HEARTBEAT),
            last_gap: AtomicU64::new(0),
            revisions,
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// Returns the time until which an entry of this generation needs no check. It may have passed.
    pub fn trusted_until(&self, generation: u64) -> Time {
        let until = lock(&self.alive_until);
        if generation == self.generation() { *until } else { NO_HEARTBEAT }
    }

    pub fn is_alive(&self, now: Time) -> bool {
        now < *lock(&self.alive_until)
    }

    pub fn had_gap_since(&self, moment: u64) -> bool {
        self.last_gap.load(SeqCst) >= moment
    }

    /// Begins a new generation, and returns it.
    pub fn note_gap(&self) -> u64 {
        let mut until = lock(&self.alive_until);
        *until = NO_HEARTBEAT;
        self.last_gap.store(last_moment(), SeqCst);
        self.generation.fetch_add(1, SeqCst);
        self.on_gap.notify_waiters();
        self.revisions.bump_global();
        self.generation()
    }

    pub fn note_heartbeat(&self, generation: u64, sent: Time) {
        let mut until = lock(&self.alive_until);
        if generation == self.generation() {
            *until = (sent + HEARTBEAT_VALIDITY).max(*until);
        }
    }

    pub async fn end_of(&self, generation: u64) {
        let gap = self.on_gap.notified();
        if self.generation() == generation {
            gap.await;
        }
    }
}
