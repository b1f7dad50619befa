//! The answer to a call, which a thread can block on or an event loop can poll.

use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};

use super::used::{UsedConnections, track, with_caller_io};
use crate::error::{Error, ErrorKind, Result};
use crate::host::fork::forks;
use crate::host::interleaved::{Condvar, Mutex, lock};
use crate::host::runtime::Runtime;
use crate::host::threads::this_thread;

/// The answer to a call. Await it, or block on it with [`wait`](Self::wait).
///
/// It needs no runtime: any thread may poll it, with any waker. Dropping it ends the wait, while a
/// write goes on. Its answer can be taken only once.
#[must_use = "the call's error is lost unless this is awaited or waited for"]
pub struct Pending<T>(State<T>);

enum State<T> {
    /// The answer is boxed, since a step may hold the `Pending` of the next.
    Ready(Box<Result<T>>),
    Waiting {
        future: BoxFuture<'static, Result<T>>,
        /// These hold the commands that the call has queued, until it is first polled.
        used: UsedConnections,
        forks: u32,
    },
    Taken,
}

impl<T: Send + 'static> Pending<T> {
    /// Returns the answer, if the call had it at once. This does not poll.
    pub fn try_take(&mut self) -> Option<Result<T>> {
        if matches!(self.0, State::Ready(_)) { self.poll_with(Waker::noop()) } else { None }
    }

    /// Blocks until there is an answer.
    pub fn wait(mut self) -> Result<T> {
        loop {
            if let Some(answer) = self.wait_for(Duration::from_secs(3600)) {
                return answer;
            }
        }
    }

    /// Blocks until there is an answer, but no longer than `timeout`.
    pub fn wait_for(&mut self, timeout: Duration) -> Option<Result<T>> {
        if let Some(answer) = self.try_take() {
            return Some(answer);
        }
        let began = Instant::now();
        let thread_waker = Arc::new(ThreadWaker { thread: this_thread(), ..ThreadWaker::default() });
        let waker = Waker::from(thread_waker.clone());
        loop {
            let (answer, used) = track(|| self.poll_with(&waker));
            if answer.is_some() {
                return answer;
            }
            used.read_blocking(timeout.checked_sub(began.elapsed())?, || *lock(&thread_waker.is_woken));
            thread_waker.wait(timeout.saturating_sub(began.elapsed()));
        }
    }

    /// Converts the answer, on the thread that takes it.
    pub fn map<U: Send + 'static>(mut self, convert: impl FnOnce(T) -> U + Send + 'static) -> Pending<U> {
        Pending(match std::mem::replace(&mut self.0, State::Taken) {
            State::Ready(answer) => State::Ready(Box::new(answer.map(convert))),
            State::Waiting { future, used, forks } => {
                State::Waiting { future: future.map(|answer| answer.map(convert)).boxed(), used, forks }
            }
            State::Taken => State::Taken,
        })
    }

    pub(crate) fn ready(answer: Result<T>) -> Self {
        Self(State::Ready(Box::new(answer)))
    }

    /// Wraps work that makes progress only while it is polled.
    pub(crate) fn lazy(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(State::Waiting { future: future.boxed(), used: UsedConnections::take_tracked(), forks: forks() })
    }

    /// Starts work now, which runs to its end whatever becomes of its caller.
    pub(crate) fn detached(runtime: &Runtime, future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let stopped = || Err(Error::new(ErrorKind::Cancelled, "the cache's runtime stopped before the call ended"));
        let begin = || {
            let mut ending = runtime.start(future).map(move |ended| ended.unwrap_or_else(stopped));
            match (&mut ending).now_or_never() {
                Some(answer) => Self::ready(answer),
                None => Self::lazy(ending),
            }
        };
        with_caller_io(begin)
    }

    fn poll_with(&mut self, waker: &Waker) -> Option<Result<T>> {
        match Pin::new(self).poll(&mut Context::from_waker(waker)) {
            Poll::Ready(answer) => Some(answer),
            Poll::Pending => None,
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match &mut self.0 {
            State::Waiting { forks: began, .. } if *began != forks() => return Poll::Ready(Err(Error::forked())),
            State::Waiting { future, used, .. } => {
                used.pass_to_poller();
                let answer = std::task::ready!(future.poll_unpin(context));
                self.0 = State::Taken;
                return Poll::Ready(answer);
            }
            State::Ready(_) | State::Taken => {}
        }
        Poll::Ready(match std::mem::replace(&mut self.0, State::Taken) {
            State::Ready(answer) => *answer,
            _ => Err(Error::new(ErrorKind::Cancelled, "this call's answer was taken already")),
        })
    }
}

impl<T> Unpin for Pending<T> {}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if matches!(self.0, State::Waiting { forks: began, .. } if began != forks()) {
            std::mem::forget(std::mem::replace(&mut self.0, State::Taken));
        }
    }
}

/// Wakes a blocked thread. `thread::park` would fail in exit handlers, where thread-locals are gone.
#[derive(Default)]
struct ThreadWaker {
    is_woken: Mutex<bool>,
    changed: Condvar,
    thread: usize,
}

impl ThreadWaker {
    fn wait(&self, timeout: Duration) {
        let waited = self.changed.wait_timeout_while(lock(&self.is_woken), timeout, |is_woken| !*is_woken);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        *lock(&self.is_woken) = true;
        // A thread that has read its own answer is awake.
        if self.thread != this_thread() {
            self.changed.notify_one();
        }
    }
}
