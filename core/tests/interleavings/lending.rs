//! The hand-overs of a connection between the runtime, blocked threads and event loops.
//!
//! Nothing ticks unless a scenario says so. A lost hand-over therefore leaves a caller waiting, and fails the test.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use herdgate::interleavings::{FollowUp, SharedConnection, Transport, start_call};
use herdgate::{Pending, WakeQueue};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::{Mutex, mpsc};
use shuttle::{Runner, thread};
use tokio::sync::oneshot;

use crate::SCHEDULES;

type Connection = Arc<SharedConnection<Echo>>;

/// The server holds the reply to this command until the next one arrives.
const ANSWERED_WITH_NEXT: u8 = 0;

/// Stands in for the runtime's watch of the socket.
#[derive(Default)]
struct Reactor {
    is_readable: bool,
    task: Option<Waker>,
}

/// A transport whose commands are single bytes, which a server's thread writes back on a real socket.
struct Echo {
    queued: VecDeque<(u8, oneshot::Sender<u8>)>,
    sent: VecDeque<oneshot::Sender<u8>>,
    server: Option<mpsc::Sender<u8>>,
    socket: Arc<TcpStream>,
    reactor: Arc<Mutex<Reactor>>,
}

impl Transport for Echo {
    type Ending = ();

    fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    fn awaits_replies(&self) -> bool {
        !self.sent.is_empty()
    }

    fn needs_runtime(&self) -> bool {
        self.server.is_none()
    }

    fn send(&mut self) {
        for (command, answer) in self.queued.drain(..) {
            self.sent.push_back(answer);
            self.server.as_ref().unwrap().send(command).unwrap();
        }
    }

    fn receive(&mut self) -> Option<FollowUp> {
        let mut reply = [0];
        while (&*self.socket).read(&mut reply).is_ok_and(|count| count == 1) {
            let _ = self.sent.pop_front().unwrap().send(reply[0]);
        }
        None
    }

    fn lend_socket(&mut self) -> Option<Arc<TcpStream>> {
        self.reactor.lock().unwrap().task = None;
        Some(self.socket.clone())
    }

    fn poll_socket(&mut self, context: &mut Context<'_>) -> Poll<Option<()>> {
        assert_eq!(Arc::strong_count(&self.socket), 1, "the runtime took a socket that a borrower still watches");
        if self.server.is_none() {
            return Poll::Ready(Some(()));
        }
        let mut reactor = self.reactor.lock().unwrap();
        reactor.task = Some(context.waker().clone());
        if std::mem::take(&mut reactor.is_readable) { Poll::Ready(None) } else { Poll::Pending }
    }
}

fn call(connection: &Connection, command: u8) -> Pending<u8> {
    start_call(|| {
        let (answer, answered) = oneshot::channel();
        connection.enqueue(|echo| {
            echo.queued.push_back((command, answer));
            false
        });
        async { Ok(answered.await.unwrap()) }
    })
}

fn blocking_caller(connection: &Connection) {
    for command in [1, 2] {
        assert_eq!(call(connection, command).wait().unwrap(), command);
    }
}

fn loop_caller(connection: &Connection) {
    run_loop(connection, 3);
}

/// Makes three calls, and drains only when the descriptor is readable, as a host does.
fn run_loop(connection: &Connection, first: u8) {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let queue = WakeQueue::new().unwrap();
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is the queue's, which outlives this borrow.
    let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(queue.descriptor()) };
    let is_readable = || poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
    let mut calls = vec![(first, call(connection, first))];
    let mut later = vec![5, 4];
    while !calls.is_empty() {
        calls.retain_mut(|(command, call)| {
            queue.poll(call, &queue.waker(1)).map(|reply| assert_eq!(reply.unwrap(), *command)).is_pending()
        });
        if let Some(command) = later.pop() {
            calls.push((command, call(connection, command)));
            continue;
        }
        while !calls.is_empty() && (!is_readable() || queue.drain().is_empty()) {
            thread::yield_now();
        }
    }
}

/// Waits as a Rust program on another executor does, which borrows nothing.
fn awaiting_caller(connection: &Connection) {
    assert_eq!(shuttle::future::block_on(call(connection, 6)).unwrap(), 6);
}

/// Borrows the connection for a loop that then never runs, so that only ticks can bring the reply.
fn blocked_loop(connection: &Connection) {
    let (queue, mut pending) = (WakeQueue::new().unwrap(), call(connection, 7));
    let mut polled = queue.poll(&mut pending, &queue.waker(1));
    while polled.is_pending() {
        connection.tick();
        thread::yield_now();
        polled = Pin::new(&mut pending).poll(&mut Context::from_waker(Waker::noop()));
    }
    assert!(matches!(polled, Poll::Ready(Ok(7))));
}

fn ticks(connection: &Connection) {
    for _ in 0..4 {
        connection.tick();
    }
}

fn explore(callers: &'static [fn(&Connection)]) {
    let run = move || {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let ((server, commands), reactor) = (mpsc::channel(), Arc::<Mutex<Reactor>>::default());
        let connection = SharedConnection::new(Echo {
            queued: VecDeque::new(),
            sent: VecDeque::new(),
            server: Some(server),
            socket: Arc::new(OwnedFd::from(ours).into()),
            reactor: reactor.clone(),
        });
        let server = thread::spawn(move || {
            while let Ok(command) = commands.recv() {
                let next = (command == ANSWERED_WITH_NEXT).then(|| commands.recv().unwrap());
                theirs.write_all(&[command].into_iter().chain(next).collect::<Vec<_>>()).unwrap();
                let mut reactor = reactor.lock().unwrap();
                reactor.is_readable = true;
                reactor.task.take().into_iter().for_each(Waker::wake);
            }
        });
        let beside = |work: fn(&Connection)| {
            let connection = connection.clone();
            thread::spawn(move || work(&connection))
        };
        let runtime = beside(|connection| shuttle::future::block_on(connection.run()));
        let callers: Vec<_> = callers.iter().copied().map(beside).collect();
        callers.into_iter().for_each(|caller| caller.join().unwrap());
        connection.reclaim(|echo| echo.server = None);
        [runtime, server].into_iter().for_each(|thread| thread.join().unwrap());
    };
    let mut config = shuttle::Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    config.max_steps = shuttle::MaxSteps::FailAfter(20_000);
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(2, 3, SCHEDULES), config).run(run);
}

#[test]
fn blocked_threads_take_turns_with_the_runtime() {
    explore(&[blocking_caller, blocking_caller, awaiting_caller]);
}

#[test]
fn loops_take_turns_with_each_other_and_with_threads() {
    explore(&[loop_caller, loop_caller]);
    explore(&[loop_caller, blocking_caller, awaiting_caller]);
}

#[test]
fn a_tick_may_come_at_any_point_of_a_loan() {
    explore(&[ticks, blocking_caller, loop_caller]);
}

#[test]
fn ticks_take_the_connection_from_a_blocked_loop() {
    explore(&[blocked_loop]);
    explore(&[blocked_loop, blocking_caller]);
}

#[test]
fn a_command_does_not_wait_for_the_reply_to_the_one_before() {
    explore(&[|connection| run_loop(connection, ANSWERED_WITH_NEXT)]);
    explore(&[|connection| {
        drop(call(connection, ANSWERED_WITH_NEXT));
        awaiting_caller(connection);
    }]);
}
