use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use super::lock;

/// Gathers wake-ups for an event loop, so that the cache's threads never enter the host.
///
/// The binding polls each [`Pending`](super::Pending) with a [`waker`](Self::waker) for an id of its
/// choice. When signalled, it calls [`drain`](Self::drain) on the loop and polls those again.
pub struct WakeQueue {
    woken: Mutex<Vec<u64>>,
    signal: Box<dyn Fn() + Send + Sync>,
}

impl WakeQueue {
    /// `signal` runs once between two drains, on any thread and perhaps under one of the cache's
    /// locks. It should write a byte to a socket, or the like, and nothing more.
    pub fn new(signal: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { woken: Mutex::default(), signal: Box::new(signal) })
    }

    /// A waker that queues `id`.
    pub fn waker(self: &Arc<Self>, id: u64) -> Waker {
        Arc::new(Queued { queue: self.clone(), id }).into()
    }

    /// The ids woken since the last drain. One may appear twice, or after its call has ended.
    pub fn drain(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.woken))
    }
}

struct Queued {
    queue: Arc<WakeQueue>,
    id: u64,
}

impl Wake for Queued {
    fn wake(self: Arc<Self>) {
        let mut woken = lock(&self.queue.woken);
        woken.push(self.id);
        if woken.len() == 1 {
            drop(woken);
            (self.queue.signal)();
        }
    }
}
