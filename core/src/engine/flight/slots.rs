//! `max_fetches`: the slots that keep a cold start from draining the origin's pool.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, ErrorKind};
use crate::host::lock;

/// Leave for one fetcher to run. It is free again when its last clone is dropped.
pub(crate) type Slot = Arc<OwnedSemaphorePermit>;

pub(crate) struct Slots {
    free: Arc<Semaphore>,
    count: u64,
    pub queue_timeout: Duration,
}

/// The one slot that all keys of a batch use, and all fetches nested in a fetcher.
#[derive(Default)]
pub(crate) struct SlotShare {
    slot: Mutex<Weak<OwnedSemaphorePermit>>,
    /// Held by the one flight that queues on behalf of the others.
    queueing: tokio::sync::Mutex<()>,
    lent: Notify,
}

impl Slots {
    pub fn new(count: u64, queue_timeout: Duration) -> Self {
        Self { free: Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS as u64) as usize)), count, queue_timeout }
    }

    pub fn try_take(&self, share: &SlotShare) -> Option<Slot> {
        share.current().or_else(|| Some(share.adopt(self.free.clone().try_acquire_owned().ok()?)))
    }

    pub async fn take(&self, share: &SlotShare) -> Option<Slot> {
        let _turn = share.queueing.lock().await;
        let lent = share.lent.notified();
        if let Some(slot) = share.current() {
            return Some(slot);
        }
        tokio::select! {
            biased;
            () = lent => share.current(),
            permit = self.free.clone().acquire_owned() => Some(share.adopt(permit.ok()?)),
        }
    }

    pub fn overloaded(&self) -> Error {
        let Self { count, queue_timeout, .. } = self;
        let message = format!(
            "all {count} `max_fetches` slots stayed busy for `queue_timeout` ({queue_timeout:?}); shed this request, or raise either option"
        );
        Error::new(ErrorKind::Overloaded, message)
    }
}

impl SlotShare {
    pub fn holding(slot: &Slot) -> Self {
        Self { slot: Mutex::new(Arc::downgrade(slot)), ..Self::default() }
    }

    /// For a call that got a slot which another caller queued for. Its other keys must not queue
    /// for a second, since it fetches nothing until they have one.
    pub fn lend(&self, slot: &Slot) {
        if self.current().is_none() {
            *lock(&self.slot) = Arc::downgrade(slot);
            self.lent.notify_waiters();
        }
    }

    pub fn current(&self) -> Option<Slot> {
        lock(&self.slot).upgrade()
    }

    fn adopt(&self, permit: OwnedSemaphorePermit) -> Slot {
        let slot = Arc::new(permit);
        *lock(&self.slot) = Arc::downgrade(&slot);
        slot
    }
}
