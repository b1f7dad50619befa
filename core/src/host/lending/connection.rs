//! Decides who does a connection's I/O: the runtime, a blocked thread or an event loop.

use std::net::TcpStream;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;

use super::event_loop::{EventLoop, Lendable};
use super::poller::wait_until_readable;
use super::used::{note_use, track_io};
use crate::host::interleaved::{Mutex, MutexGuard, lock};
use crate::host::threads::this_thread;

/// A borrower that does nothing for this long loses the connection, so a busy host holds up nobody else.
/// A thread blocks on the socket no longer than this either, since it hears of nothing else meanwhile.
pub(crate) const TICK: Duration = Duration::from_millis(5);

/// Work that replies have asked for, and that must run outside the connection's lock.
pub type FollowUp = Box<dyn FnOnce()>;

/// A queue of commands and its socket. No method may block.
pub trait Transport: Send + 'static {
    /// Says why a socket is given up.
    type Ending;

    /// Whether there is a socket, and commands that it has yet to take.
    fn has_queued(&self) -> bool;

    /// Whether commands were sent and not yet answered.
    fn awaits_replies(&self) -> bool;

    /// Whether the socket is full or about to be given up. Borrowers handle neither.
    fn needs_runtime(&self) -> bool;

    /// Sends as much as the socket takes.
    fn send(&mut self);

    /// Reads what has come, and answers the callers.
    fn receive(&mut self) -> Option<FollowUp>;

    /// Takes the socket out of the runtime's watch, and returns it for a borrower to watch.
    fn lend_socket(&mut self) -> Option<Arc<TcpStream>>;

    /// Has the runtime watch the socket. Ready when there may be I/O to do, or with the socket's end.
    fn poll_socket(&mut self, context: &mut Context<'_>) -> Poll<Option<Self::Ending>>;
}

/// A transport that all callers share. Any of them may send, but only one at a time watches for replies.
pub struct SharedConnection<T> {
    state: Mutex<State<T>>,
    on_use: Notify,
}

struct State<T> {
    transport: T,
    reader: Reader,
    /// True from the start of a loan until the runtime watches the socket again.
    is_socket_lent: bool,
    /// True if the borrower has done anything since the last tick.
    is_borrower_active: bool,
    /// False while the connection is idle, so that an idle cache needs no ticks.
    needs_ticks: bool,
    runtime_task: Option<Waker>,
}

/// Names the one that watches the socket for replies.
enum Reader {
    Runtime,
    /// Nobody can take the place of a thread while it `is_blocked` on the socket.
    Thread {
        number: usize,
        is_blocked: bool,
    },
    Loop(Weak<EventLoop>, Arc<TcpStream>),
}

impl<T: Transport> SharedConnection<T> {
    /// The runtime is the first reader.
    pub fn new(transport: T) -> Arc<Self> {
        let state = State {
            transport,
            reader: Reader::Runtime,
            is_socket_lent: false,
            is_borrower_active: false,
            needs_ticks: false,
            runtime_task: None,
        };
        Arc::new(Self { state: Mutex::new(state), on_use: Notify::new() })
    }

    /// Queues a command with `push`. It is sent when its caller begins to wait, or at once if `push` returns true.
    pub fn enqueue(self: &Arc<Self>, push: impl FnOnce(&mut T) -> bool) {
        let mut state = lock(&self.state);
        if push(&mut state.transport) {
            self.send(&mut state);
        }
        self.start_ticking(&mut state);
        drop(state);
        note_use(self.clone());
    }

    /// Gives access to the transport, for anything that leaves no I/O to do.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut lock(&self.state).transport)
    }

    /// Changes the transport, and has the runtime do the I/O that follows.
    pub fn reclaim<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut state = lock(&self.state);
        let result = change(&mut state.transport);
        self.leave_to_runtime(&mut state);
        result
    }

    /// Does the runtime's share of the I/O, until the socket ends.
    pub async fn run(&self) -> T::Ending {
        std::future::poll_fn(|context| track_io(|| self.poll_io(context)).0).await
    }

    /// Waits until the connection is in use. The runtime must then call [`tick`](Self::tick) after each `TICK`.
    pub async fn wait_for_use(&self) {
        while !lock(&self.state).needs_ticks {
            self.on_use.notified().await;
        }
    }

    /// Takes the connection back from a borrower that has not used it since the last tick. Returns whether it is idle.
    pub fn tick(&self) -> bool {
        let mut state = lock(&self.state);
        if !std::mem::take(&mut state.is_borrower_active) {
            self.leave_to_runtime(&mut state);
            // The thread has overslept. The replies are read for it, or the server would seem silent.
            if state.is_thread_blocked() {
                self.receive(state);
                state = lock(&self.state);
            }
        }
        state.needs_ticks = state.is_busy() || !matches!(state.reader, Reader::Runtime);
        !state.needs_ticks
    }

    fn poll_io(&self, context: &mut Context<'_>) -> Poll<T::Ending> {
        loop {
            let mut state = lock(&self.state);
            state.runtime_task = Some(context.waker().clone());
            if !matches!(state.reader, Reader::Runtime) {
                return Poll::Pending;
            }
            state.is_socket_lent = false;
            state.transport.send();
            let ending = std::task::ready!(state.transport.poll_socket(context));
            self.receive(state);
            if let Some(ending) = ending {
                return Poll::Ready(ending);
            }
        }
    }

    fn start_ticking(&self, state: &mut State<T>) {
        if !std::mem::replace(&mut state.needs_ticks, true) {
            self.on_use.notify_one();
        }
    }

    fn send(&self, state: &mut State<T>) {
        state.transport.send();
        if state.transport.needs_runtime() {
            self.leave_to_runtime(state);
        }
    }

    fn receive(&self, mut state: MutexGuard<'_, State<T>>) {
        let follow_up = state.transport.receive();
        // Replies can make room for more commands, or ask for some again.
        self.send(&mut state);
        drop(state);
        if let Some(follow_up) = follow_up {
            follow_up();
        }
    }

    /// Returns the socket for a new borrower. It refuses while others await replies, or the socket would change
    /// hands all the time.
    fn begin_loan(&self, state: &mut State<T>) -> Option<Arc<TcpStream>> {
        if state.transport.awaits_replies() || state.transport.needs_runtime() || !self.end_loan(state) {
            return None;
        }
        self.start_ticking(state);
        state.is_socket_lent = true;
        state.transport.lend_socket()
    }

    /// Returns false if a thread is blocked on the socket. That thread hands the connection back by itself.
    fn end_loan(&self, state: &mut State<T>) -> bool {
        if state.is_thread_blocked() {
            return false;
        }
        if let Reader::Loop(event_loop, socket) = std::mem::replace(&mut state.reader, Reader::Runtime)
            && let Some(event_loop) = event_loop.upgrade()
        {
            event_loop.unwatch(self, &socket);
        }
        true
    }

    fn leave_to_runtime(&self, state: &mut State<T>) {
        let has_work = state.is_socket_lent || state.transport.has_queued() || state.transport.needs_runtime();
        if self.end_loan(state)
            && has_work
            && let Some(task) = state.runtime_task.take()
        {
            task.wake();
        }
    }

    /// Sends a lone command at once. Commands behind others wait for the runtime to wake, and so leave together.
    fn send_without_borrower(&self, state: &mut State<T>) {
        if state.is_thread_blocked() || !state.transport.awaits_replies() {
            self.send(state);
        }
        self.leave_to_runtime(state);
    }
}

impl<T: Transport> Lendable for SharedConnection<T> {
    fn read_blocking(&self, timeout: Duration) -> bool {
        let (mut state, number) = (lock(&self.state), this_thread());
        if !state.is_busy() {
            return false;
        }
        if state.is_lent_to_thread(number) || self.begin_loan(&mut state).is_some() {
            state.lend_to(Reader::Thread { number, is_blocked: false });
        }
        self.send(&mut state);
        if !state.is_lent_to_thread(number) {
            return false;
        }
        let Some(socket) = state.transport.lend_socket() else { return false };
        state.lend_to(Reader::Thread { number, is_blocked: true });
        drop(state);

        let is_readable = wait_until_readable(&*socket, Some(timeout.min(TICK)));
        drop(socket);
        let mut state = lock(&self.state);
        state.lend_to(Reader::Thread { number, is_blocked: false });
        self.receive(state);
        is_readable
    }

    fn lend_to_loop(self: Arc<Self>, event_loop: &Arc<EventLoop>, may_batch: bool) {
        let mut state = lock(&self.state);
        if !state.is_lent_to_loop(event_loop) {
            let connection = Arc::downgrade(&self);
            match self.begin_loan(&mut state) {
                Some(socket) if event_loop.watch(connection, &socket).is_ok() => {
                    state.lend_to(Reader::Loop(Arc::downgrade(event_loop), socket));
                }
                _ => return self.send_without_borrower(&mut state),
            }
        }
        if may_batch && state.transport.awaits_replies() {
            event_loop.schedule(&*self);
        } else {
            self.send(&mut state);
        }
    }

    fn run_on_loop(&self, event_loop: &Arc<EventLoop>) {
        let mut state = lock(&self.state);
        if state.is_lent_to_loop(event_loop) {
            state.is_borrower_active = true;
            self.send(&mut state);
        }
        // Sending may have ended the loan.
        if state.is_lent_to_loop(event_loop) {
            self.receive(state);
        }
    }

    fn hand_back(&self) {
        let mut state = lock(&self.state);
        if state.is_busy() {
            self.send_without_borrower(&mut state);
        }
    }
}

impl<T: Transport> State<T> {
    fn lend_to(&mut self, borrower: Reader) {
        self.reader = borrower;
        self.is_borrower_active = true;
    }

    fn is_busy(&self) -> bool {
        self.transport.has_queued() || self.transport.awaits_replies()
    }

    fn is_thread_blocked(&self) -> bool {
        matches!(self.reader, Reader::Thread { is_blocked: true, .. })
    }

    fn is_lent_to_thread(&self, thread: usize) -> bool {
        matches!(self.reader, Reader::Thread { number, .. } if number == thread)
    }

    fn is_lent_to_loop(&self, event_loop: &Arc<EventLoop>) -> bool {
        matches!(&self.reader, Reader::Loop(borrower, _) if borrower.as_ptr() == Arc::as_ptr(event_loop))
    }
}
