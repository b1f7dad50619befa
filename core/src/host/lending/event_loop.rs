//! What the cache keeps for one event loop of the host: its woken calls, and the connections that it has borrowed.

use std::io;
use std::net::TcpStream;
use std::sync::{Arc, Weak};

use super::poller::Poller;
use crate::host::interleaved::{Mutex, lock};

/// A connection, as the callers that borrow it see it.
pub(super) trait Lendable: Send + Sync {
    /// Sends what is queued, blocks briefly, and reads what has come. Returns false if the thread could not
    /// borrow the connection or nothing came; the caller then hands it back.
    fn read_blocking(&self, timeout: std::time::Duration) -> bool;

    /// Lets the loop read the replies. If it `may_batch`, commands that queue behind others wait for its next turn.
    fn lend_to_loop(self: Arc<Self>, event_loop: &Arc<EventLoop>, may_batch: bool);

    /// Sends and reads without blocking, if the loop still has the connection.
    fn run_on_loop(&self, event_loop: &Arc<EventLoop>);

    /// Leaves what is queued or unanswered to the runtime.
    fn hand_back(&self);
}

pub(super) type Signal = Box<dyn Fn() + Send + Sync>;

pub(super) struct EventLoop {
    pub poller: Poller,
    /// A host that cannot watch the poller is woken by this instead.
    pub signal: Option<Signal>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    woken: Vec<u64>,
    /// True while a drain is coming or under way, so that nobody need ask for one.
    is_signalled: bool,
    borrowed: Vec<Borrowed>,
}

struct Borrowed {
    connection: Weak<dyn Lendable>,
    /// True if it has commands to send, or replies to read.
    is_due: bool,
}

impl EventLoop {
    pub fn new(signal: Option<Signal>) -> io::Result<Self> {
        Ok(Self { poller: Poller::new()?, signal, state: Mutex::default() })
    }

    pub fn watch(&self, connection: Weak<dyn Lendable>, socket: &TcpStream) -> io::Result<()> {
        self.poller.watch(socket, token(connection.as_ptr()))?;
        lock(&self.state).borrowed.push(Borrowed { connection, is_due: false });
        Ok(())
    }

    pub fn unwatch(&self, connection: &(dyn Lendable + 'static), socket: &TcpStream) {
        self.poller.unwatch(socket);
        lock(&self.state).borrowed.retain(|borrowed| token(borrowed.connection.as_ptr()) != token(connection));
    }

    /// Has the next drain run a borrowed connection.
    pub fn schedule(&self, connection: &(dyn Lendable + 'static)) {
        self.signal_after(|state| state.mark_due(token(connection)));
    }

    /// Has the next drain return a call's id.
    pub fn wake(&self, id: u64) {
        self.signal_after(|state| state.woken.push(id));
    }

    /// Returns the borrowed connections that have work. Wake-ups need no signal until [`end_drain`](Self::end_drain).
    pub fn begin_drain(&self) -> Vec<Arc<dyn Lendable>> {
        let mut state = lock(&self.state);
        state.is_signalled = true;
        self.poller.take_events(|token| state.mark_due(token));
        let mut due = Vec::new();
        for borrowed in state.borrowed.iter_mut().filter(|borrowed| borrowed.is_due) {
            borrowed.is_due = false;
            due.extend(borrowed.connection.upgrade());
        }
        due
    }

    /// Returns the ids of the woken calls.
    pub fn end_drain(&self) -> Vec<u64> {
        let mut state = lock(&self.state);
        state.is_signalled = false;
        std::mem::take(&mut state.woken)
    }

    fn signal_after(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        if std::mem::replace(&mut state.is_signalled, true) {
            return;
        }
        drop(state);
        match &self.signal {
            Some(signal) => signal(),
            None => self.poller.wake(),
        }
    }
}

impl State {
    fn mark_due(&mut self, due: usize) {
        for borrowed in &mut self.borrowed {
            borrowed.is_due |= token(borrowed.connection.as_ptr()) == due;
        }
    }
}

/// The poller knows a connection by its address.
fn token(connection: *const dyn Lendable) -> usize {
    connection.addr()
}
