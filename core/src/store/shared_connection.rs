//! A server's queue and connection, and who does their I/O: the runtime, or the caller that waits.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::StoreError;
use super::client::Client;
use super::connection::{Connection, Ending};
use super::pipeline::{Job, KEYS_PER_CALL, Requests};
use crate::host::{Lendable, Unsent, WakeQueue, lock, this_thread, wait_until_readable};

/// A loan that is not used for this long ends, so a busy or blocked host holds up nobody else. A
/// thread blocks on the socket no longer than this either, since it hears nothing else meanwhile.
pub(super) const TICK: Duration = Duration::from_millis(5);

pub(super) struct SharedConnection {
    state: Mutex<State>,
    /// The breaker. Changed only under the lock.
    turns_away: AtomicBool,
    on_use: Notify,
    client: Weak<Client>,
}

#[derive(Default)]
struct State {
    /// Commands that have not been sent. They outlast a connection.
    queue: VecDeque<Job>,
    link: Option<Connection>,
    reader: Reader,
    /// Whether the borrower has done anything since the last tick.
    is_attended: bool,
    is_ticking: bool,
    is_retired: bool,
    supervisor: Option<Waker>,
}

/// Who reads the answers. Anybody may write.
#[derive(Default)]
enum Reader {
    #[default]
    Runtime,
    /// While it `is_blocked` on the socket, nobody can take its place.
    Thread {
        number: usize,
        is_blocked: bool,
    },
    Loop(Weak<WakeQueue>),
}

impl SharedConnection {
    pub fn new(client: Weak<Client>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), turns_away: AtomicBool::new(false), on_use: Notify::new(), client })
    }

    pub fn send(self: &Arc<Self>, job: Job) {
        let mut state = lock(&self.state);
        if !self.is_reachable() {
            return job.fail(StoreError::Unreachable);
        }
        state.queue.push_back(job);
        self.start_ticking(&mut state);
        // Redis can begin on a large batch while the rest is being made.
        if state.queue.len() == KEYS_PER_CALL {
            self.flush(&mut state);
        }
        drop(state);
        Unsent::note(self);
    }

    pub fn is_reachable(&self) -> bool {
        !self.turns_away.load(Relaxed)
    }

    pub fn set_reachable(&self, is_reachable: bool) {
        let mut state = lock(&self.state);
        self.turns_away.store(!is_reachable, Relaxed);
        if !is_reachable {
            std::mem::take(&mut state.queue).into_iter().for_each(|job| job.fail(StoreError::Unreachable));
        }
    }

    /// The connection ends once what is queued has been answered.
    pub fn retire(&self) {
        let mut state = lock(&self.state);
        state.is_retired = true;
        self.leave_to_runtime(&mut state);
    }

    pub fn is_retired(&self) -> bool {
        lock(&self.state).is_retired
    }

    pub fn connect(&self, link: Connection) {
        lock(&self.state).link = Some(link);
    }

    /// Dropping the link tells the callers of unanswered commands.
    pub fn disconnect(&self) -> Option<Connection> {
        let mut state = lock(&self.state);
        self.end_loan(&mut state);
        state.link.take()
    }

    /// The runtime's share of the I/O. Ready when the connection is to end.
    pub fn poll_carry(&self, context: &mut Context<'_>) -> Poll<Ending> {
        loop {
            let mut state = lock(&self.state);
            state.supervisor = Some(context.waker().clone());
            let State { link: Some(link), reader: Reader::Runtime, queue, is_retired, .. } = &mut *state else {
                return Poll::Pending;
            };
            link.send(queue);
            match link.ending {
                Some(Ending::Closed) => {
                    self.receive(state);
                    return Poll::Ready(Ending::Closed);
                }
                Some(ending) if link.is_idle() => return Poll::Ready(ending),
                None if *is_retired && link.is_idle() => return Poll::Ready(Ending::Retired),
                _ => {}
            }
            let is_full = link.is_full;
            if std::task::ready!(link.stream().poll_ready(context, is_full)).is_err() {
                return Poll::Ready(Ending::Closed);
            }
            self.receive(state);
        }
    }

    /// Ends when there is a reason to [`tick`](Self::tick).
    pub async fn used(&self) {
        while !lock(&self.state).is_ticking {
            self.on_use.notified().await;
        }
    }

    /// Ends a neglected loan. Returns the link's progress, if it is waiting for an answer.
    pub fn tick(&self) -> Option<u64> {
        let mut state = lock(&self.state);
        if !std::mem::take(&mut state.is_attended) {
            self.leave_to_runtime(&mut state);
            // The thread has overslept, and its silence is not the server's.
            if state.reader.is_blocked() {
                self.receive(state);
                state = lock(&self.state);
            }
        }
        let State { link: Some(link), queue, reader, is_ticking, .. } = &mut *state else { return None };
        if link.is_idle() && queue.is_empty() && matches!(reader, Reader::Runtime) {
            *is_ticking = false;
            queue.shrink_to_fit();
            link.shrink();
        }
        (!link.is_idle()).then(|| link.progress())
    }

    fn start_ticking(&self, state: &mut State) {
        if !std::mem::replace(&mut state.is_ticking, true) {
            self.on_use.notify_one();
        }
    }

    /// Reads what has come, and acts on it.
    fn receive(&self, mut state: MutexGuard<'_, State>) {
        let State { link: Some(link), queue, .. } = &mut *state else { return };
        let mut requests = Requests::default();
        link.receive(&mut requests);
        let Requests { again, elsewhere, read_only } = requests;
        again.into_iter().rev().for_each(|job| queue.push_front(job));
        if read_only && Instant::now() >= link.stay_until {
            link.ending.get_or_insert(Ending::ReadOnly);
        }
        self.flush(&mut state);
        drop(state);
        if read_only || !elsewhere.is_empty() {
            match self.client.upgrade() {
                Some(client) => client.follow(read_only, elsewhere),
                None => elsewhere.into_iter().for_each(|(_, job)| job.fail(StoreError::Unreachable)),
            }
        }
    }

    /// Sends what is queued. Anything out of the ordinary is the runtime's business.
    fn flush(&self, state: &mut State) {
        let Some(link) = &mut state.link else { return };
        link.send(&mut state.queue);
        if link.is_full || link.ending.is_some() || state.is_retired {
            self.leave_to_runtime(state);
        }
    }

    /// The socket, if a new borrower can have it: only while nobody else waits for an answer, or
    /// it would change hands all the time.
    fn offer(&self, state: &mut State) -> Option<Arc<TcpStream>> {
        let is_free = state.link.as_ref().is_some_and(|link| link.is_idle() && link.ending.is_none());
        if !is_free || state.is_retired || !self.end_loan(state) {
            return None;
        }
        self.start_ticking(state);
        state.link.as_mut()?.stream().bare().cloned()
    }

    /// False if a thread is blocked on the socket. It hands back by itself.
    fn end_loan(&self, state: &mut State) -> bool {
        if let (Reader::Loop(host), Some(link)) = (&state.reader, &mut state.link)
            && let (Some(host), Some(socket)) = (host.upgrade(), link.stream().bare())
        {
            host.give_back(self, socket);
        }
        let is_blocked = state.reader.is_blocked();
        if !is_blocked {
            state.reader = Reader::Runtime;
        }
        !is_blocked
    }

    fn leave_to_runtime(&self, state: &mut State) {
        let was_lent =
            !matches!(state.reader, Reader::Runtime) || state.link.as_mut().is_some_and(|link| link.stream().is_bare());
        let needs_supervisor = |link: &Connection| link.is_full || link.ending.is_some() || !state.queue.is_empty();
        let has_work = was_lent || state.is_retired || state.link.as_ref().is_some_and(needs_supervisor);
        if self.end_loan(state)
            && has_work
            && let Some(supervisor) = state.supervisor.take()
        {
            supervisor.wake();
        }
    }

    /// With other commands under way, the runtime sends what has queued up by the time that it wakes.
    fn do_without_borrower(&self, state: &mut State) {
        if state.reader.is_blocked() || state.link.as_ref().is_some_and(Connection::is_idle) {
            self.flush(state);
        }
        self.leave_to_runtime(state);
    }
}

impl Reader {
    fn is_blocked(&self) -> bool {
        matches!(self, Self::Thread { is_blocked: true, .. })
    }
}

impl State {
    fn is_busy(&self) -> bool {
        self.link.as_ref().is_some_and(|link| !link.is_idle() || !self.queue.is_empty())
    }

    fn is_lent_to(&self, host: &Arc<WakeQueue>) -> bool {
        matches!(&self.reader, Reader::Loop(borrower) if borrower.as_ptr() == Arc::as_ptr(host))
    }

    fn is_lent_to_this_thread(&self) -> bool {
        matches!(self.reader, Reader::Thread { number, .. } if number == this_thread())
    }
}

impl Lendable for SharedConnection {
    fn read_blocking(&self, patience: Duration) -> bool {
        let mut state = lock(&self.state);
        if !state.is_busy() {
            return false;
        }
        if !state.is_lent_to_this_thread() && self.offer(&mut state).is_none() {
            self.flush(&mut state);
            return false;
        }
        let number = this_thread();
        (state.reader, state.is_attended) = (Reader::Thread { number, is_blocked: false }, true);
        self.flush(&mut state);
        let State { link: Some(link), reader: Reader::Thread { is_blocked, .. }, .. } = &mut *state else {
            return false;
        };
        let Some(socket) = link.stream().bare().cloned() else { return false };
        *is_blocked = true;
        drop(state);

        let has_news = wait_until_readable(&*socket, Some(patience.min(TICK)));
        drop(socket);
        let mut state = lock(&self.state);
        (state.reader, state.is_attended) = (Reader::Thread { number, is_blocked: false }, true);
        self.receive(state);
        has_news
    }

    fn lend(self: Arc<Self>, to: &Arc<WakeQueue>, can_wait: bool) {
        let mut state = lock(&self.state);
        if !state.is_lent_to(to) {
            let wire = Arc::downgrade(&self);
            if self.offer(&mut state).is_none_or(|socket| to.borrow(wire, &socket).is_err()) {
                return self.do_without_borrower(&mut state);
            }
            (state.reader, state.is_attended) = (Reader::Loop(Arc::downgrade(to)), true);
        }
        if can_wait && state.link.as_ref().is_some_and(|link| !link.is_idle()) {
            to.ask_turn(&*self);
        } else {
            self.flush(&mut state);
        }
    }

    fn take_turn(&self, of: &Arc<WakeQueue>) {
        let mut state = lock(&self.state);
        if state.is_lent_to(of) {
            state.is_attended = true;
            self.flush(&mut state);
        }
        if state.is_lent_to(of) {
            self.receive(state);
        }
    }

    fn hand_back(&self) {
        let mut state = lock(&self.state);
        if state.is_busy() {
            self.do_without_borrower(&mut state);
        }
    }
}
