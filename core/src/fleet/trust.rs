use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use crate::host::lock;
use crate::memory::TicketWords;
use crate::snapshots::last_moment;
use crate::time::Time;

/// A heartbeat that comes round proves the bus for this long after it was sent.
pub(crate) const PROOF: Duration = Duration::from_millis(2500);

const UNPROVEN: Time = Time(i64::MIN);

/// Whether the bus would have told us of every invalidation, so that memory may be served unchecked.
pub(crate) struct Trust {
    /// Changes wherever messages may have been missed. Entries from another generation are suspect.
    generation: watch::Sender<u64>,
    /// The lock also guards changes to `generation`.
    proven_until: Mutex<Time>,
    /// The last moment before the current generation began.
    last_gap: AtomicU64,
    words: Arc<TicketWords>,
}

impl Trust {
    pub fn new(words: Arc<TicketWords>) -> Self {
        Self {
            generation: watch::Sender::new(0),
            proven_until: Mutex::new(UNPROVEN),
            last_gap: AtomicU64::new(0),
            words,
        }
    }

    pub fn generation(&self) -> u64 {
        *self.generation.borrow()
    }

    /// Until when an entry of this generation needs no check; in the past if it needs one now.
    pub fn covers_until(&self, generation: u64) -> Time {
        let until = lock(&self.proven_until);
        if generation == self.generation() { *until } else { UNPROVEN }
    }

    pub fn is_proven(&self, now: Time) -> bool {
        now < *lock(&self.proven_until)
    }

    pub fn had_gap_since(&self, moment: u64) -> bool {
        self.last_gap.load(SeqCst) >= moment
    }

    /// Begins a new generation, and returns it.
    pub fn note_gap(&self) -> u64 {
        let mut until = lock(&self.proven_until);
        *until = UNPROVEN;
        self.last_gap.store(last_moment(), SeqCst);
        self.generation.send_modify(|generation| *generation += 1);
        self.words.doubt_all();
        self.generation()
    }

    pub fn prove(&self, generation: u64, sent: Time) {
        let mut until = lock(&self.proven_until);
        if generation == self.generation() {
            *until = (sent + PROOF).max(*until);
        }
    }

    pub async fn end_of(&self, generation: u64) {
        let _ = self.generation.subscribe().wait_for(|current| *current != generation).await;
    }
}
