use std::io;
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::doorbell::{Descriptor, Doorbell, wait_until_readable};
use super::lending::{Lendable, carried, gathered};
use super::{forks, lock};

/// Gathers wake-ups for an event loop, so that the cache's threads never enter the host.
///
/// The binding [`poll`](Self::poll)s each [`Pending`](super::Pending) with a [`waker`](Self::waker) for an id of
/// its choice. When the [`descriptor`](Self::descriptor) is readable, it calls [`drain`](Self::drain) on the loop
/// and polls those again.
pub struct WakeQueue {
    state: Mutex<State>,
    doorbell: Doorbell,
    /// Stands in for the doorbell's ring.
    signal: Option<Box<dyn Fn() + Send + Sync>>,
    forks: u32,
}

#[derive(Default)]
struct State {
    woken: Vec<u64>,
    /// A drain is coming, so nobody need ask for one.
    is_signalled: bool,
    borrowed: Vec<Borrowed>,
}

struct Borrowed {
    connection: Weak<dyn Lendable>,
    /// It has commands to send, or answers to read.
    is_due: bool,
}

impl WakeQueue {
    /// Fails if the process is out of descriptors.
    pub fn new() -> io::Result<Arc<Self>> {
        Self::open(None)
    }

    /// For a host that cannot watch a descriptor, and so reads no sockets. `signal` asks for a drain,
    /// on any thread and perhaps under one of the cache's locks.
    pub fn with_signal(signal: impl Fn() + Send + Sync + 'static) -> io::Result<Arc<Self>> {
        Self::open(Some(Box::new(signal)))
    }

    /// What the loop watches for reading. It must not read from it, or close it.
    pub fn descriptor(&self) -> Descriptor {
        self.doorbell.descriptor()
    }

    /// For a host with no loop of its own: blocks until the descriptor is readable, or a signal has been handled.
    pub fn wait(&self, patience: Option<Duration>) {
        wait_until_readable(&self.doorbell, patience);
    }

    /// A waker that queues `id`.
    pub fn waker(self: &Arc<Self>, id: u64) -> Waker {
        Arc::new(Queued { queue: self.clone(), id }).into()
    }

    /// Polls a call, and lets this loop read Redis's answers to it.
    pub fn poll<F: Future + Unpin>(self: &Arc<Self>, call: &mut F, waker: &Waker) -> Poll<F::Output> {
        let (polled, unsent) = gathered(|| Pin::new(call).poll(&mut Context::from_waker(waker)));
        if cfg!(unix) && polled.is_pending() && self.signal.is_none() && self.forks == forks() {
            unsent.lend(self, true);
        }
        polled
    }

    /// The ids woken since the last drain. One may appear twice, or after its call has ended.
    pub fn drain(self: &Arc<Self>) -> Vec<u64> {
        // A forked child must not take its parent's news.
        if self.forks != forks() {
            return Vec::new();
        }
        lock(&self.state).is_signalled = true;
        self.take_turns();
        let mut state = lock(&self.state);
        state.is_signalled = false;
        std::mem::take(&mut state.woken)
    }

    pub(crate) fn borrow(&self, connection: Weak<dyn Lendable>, socket: &TcpStream) -> io::Result<()> {
        self.doorbell.watch(socket, connection.as_ptr().addr())?;
        lock(&self.state).borrowed.push(Borrowed { connection, is_due: false });
        Ok(())
    }

    pub(crate) fn give_back(&self, connection: &dyn Lendable, socket: &TcpStream) {
        self.doorbell.unwatch(socket);
        lock(&self.state).borrowed.retain(|borrowed| !std::ptr::addr_eq(borrowed.connection.as_ptr(), connection));
    }

    /// Gives a borrowed connection a turn in the next drain.
    pub(crate) fn ask_turn(&self, connection: &dyn Lendable) {
        self.signal_after(|state| state.mark_due(std::ptr::from_ref(connection).addr()));
    }

    fn open(signal: Option<Box<dyn Fn() + Send + Sync>>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { state: Mutex::default(), doorbell: Doorbell::new()?, signal, forks: forks() }))
    }

    /// Does the I/O of the connections that this loop has borrowed.
    fn take_turns(self: &Arc<Self>) {
        self.doorbell.answer(|name| lock(&self.state).mark_due(name));
        let if_due =
            |borrowed: &mut Borrowed| std::mem::take(&mut borrowed.is_due).then(|| borrowed.connection.upgrade())?;
        let due: Vec<_> = lock(&self.state).borrowed.iter_mut().filter_map(if_due).collect();
        carried(|| due.iter().for_each(|connection| connection.take_turn(self))).1.lend(self, false);
    }

    fn signal_after(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        if !std::mem::replace(&mut state.is_signalled, true) {
            drop(state);
            self.signal.as_ref().map_or_else(|| self.doorbell.ring(), |signal| signal());
        }
    }
}

impl State {
    /// A connection is named by its address.
    fn mark_due(&mut self, name: usize) {
        self.borrowed.iter_mut().for_each(|borrowed| borrowed.is_due |= borrowed.connection.as_ptr().addr() == name);
    }
}

struct Queued {
    queue: Arc<WakeQueue>,
    id: u64,
}

impl Wake for Queued {
    fn wake(self: Arc<Self>) {
        self.queue.signal_after(|state| state.woken.push(self.id));
    }
}
