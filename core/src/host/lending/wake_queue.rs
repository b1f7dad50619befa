//! Connects the cache to a host's event loop.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::event_loop::{EventLoop, Signal};
use super::poller::{Descriptor, wait_until_readable};
use super::used::{track, track_io};
use crate::host::fork::forks;

/// Collects wake-ups for an event loop, so that the cache's threads never enter the host.
///
/// The binding [`poll`](Self::poll)s each [`Pending`](super::Pending) with a [`waker`](Self::waker) for an id of
/// its choice. When the [`descriptor`](Self::descriptor) is readable, it calls [`drain`](Self::drain) on the loop
/// and polls those again.
pub struct WakeQueue {
    event_loop: Arc<EventLoop>,
    forks: u32,
}

impl WakeQueue {
    /// Fails if the process is out of descriptors.
    pub fn new() -> io::Result<Arc<Self>> {
        Self::open(None)
    }

    /// Makes a queue for a host that cannot watch a descriptor, and so reads no sockets. `signal` asks for a
    /// drain, on any thread and perhaps under one of the cache's locks.
    pub fn with_signal(signal: impl Fn() + Send + Sync + 'static) -> io::Result<Arc<Self>> {
        Self::open(Some(Box::new(signal)))
    }

    /// Returns the descriptor that the loop watches for reading. The loop must not read from it, or close it.
    pub fn descriptor(&self) -> Descriptor {
        self.event_loop.poller.descriptor()
    }

    /// Blocks until the descriptor is readable or a signal has been handled, for a host with no loop of its own.
    pub fn wait(&self, timeout: Option<Duration>) {
        wait_until_readable(&self.event_loop.poller, timeout);
    }

    /// Makes a waker that queues `id`.
    pub fn waker(self: &Arc<Self>, id: u64) -> Waker {
        Arc::new(LoopWaker { event_loop: self.event_loop.clone(), id }).into()
    }

    /// Polls a call, and lets this loop read Redis's replies to it.
    pub fn poll<F: Future + Unpin>(self: &Arc<Self>, call: &mut F, waker: &Waker) -> Poll<F::Output> {
        let (polled, used) = track(|| Pin::new(call).poll(&mut Context::from_waker(waker)));
        let can_watch_sockets = cfg!(unix) && self.event_loop.signal.is_none() && self.forks == forks();
        if polled.is_pending() && can_watch_sockets {
            used.lend_to_loop(&self.event_loop, true);
        }
        polled
    }

    /// Returns the ids woken since the last drain. One may appear twice, or after its call has ended.
    pub fn drain(self: &Arc<Self>) -> Vec<u64> {
        // A forked child shares the descriptor, and must not take its parent's events.
        if self.forks != forks() {
            return Vec::new();
        }
        let due = self.event_loop.begin_drain();
        let ((), used) = track_io(|| due.iter().for_each(|connection| connection.run_on_loop(&self.event_loop)));
        used.lend_to_loop(&self.event_loop, false);
        self.event_loop.end_drain()
    }

    fn open(signal: Option<Signal>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { event_loop: Arc::new(EventLoop::new(signal)?), forks: forks() }))
    }
}

struct LoopWaker {
    event_loop: Arc<EventLoop>,
    id: u64,
}

impl Wake for LoopWaker {
    fn wake(self: Arc<Self>) {
        self.event_loop.wake(self.id);
    }
}
