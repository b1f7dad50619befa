use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};

use super::{Runtime, Unsent, forks, gathered, lock, this_thread};
use crate::error::{Error, ErrorKind, Result};

/// The answer to a call. Await it, or block on it with [`wait`](Self::wait).
///
/// It needs no runtime: any thread may poll it, with any waker. Dropping it ends the wait, while a
/// write goes on. Its answer can be taken only once.
#[must_use = "the call's error is lost unless this is awaited or waited for"]
pub struct Pending<T>(State<T>);

enum State<T> {
    /// Boxed, since a step may hold the `Pending` of the next.
    Ready(Box<Result<T>>),
    Waiting {
        future: BoxFuture<'static, Result<T>>,
        /// What the call has queued for Redis, until it is first polled.
        unsent: Unsent,
        forks: u32,
    },
    Taken,
}

impl<T: Send + 'static> Pending<T> {
    /// The answer, if the call had it at once. This does not poll.
    pub fn try_take(&mut self) -> Option<Result<T>> {
        matches!(self.0, State::Ready(_)).then(|| self.poll_with(Waker::noop())).flatten()
    }

    /// Blocks until there is an answer.
    pub fn wait(mut self) -> Result<T> {
        loop {
            if let Some(answer) = self.wait_for(Duration::from_secs(3600)) {
                return answer;
            }
        }
    }

    /// Blocks until there is an answer, but no longer than `patience`.
    pub fn wait_for(&mut self, patience: Duration) -> Option<Result<T>> {
        if let Some(answer) = self.try_take() {
            return Some(answer);
        }
        let began = Instant::now();
        let bell = Arc::new(Bell { sleeper: this_thread(), ..Bell::default() });
        let waker = Waker::from(bell.clone());
        loop {
            let (answer, unsent) = gathered(|| self.poll_with(&waker));
            if answer.is_some() {
                return answer;
            }
            unsent.read_blocking(patience.checked_sub(began.elapsed())?, || *lock(&bell.rung));
            bell.wait(patience.saturating_sub(began.elapsed()));
        }
    }

    /// Converts the answer, on the thread that takes it.
    pub fn map<U: Send + 'static>(mut self, convert: impl FnOnce(T) -> U + Send + 'static) -> Pending<U> {
        Pending(match std::mem::replace(&mut self.0, State::Taken) {
            State::Ready(answer) => State::Ready(Box::new(answer.map(convert))),
            State::Waiting { future, unsent, forks } => {
                State::Waiting { future: future.map(|answer| answer.map(convert)).boxed(), unsent, forks }
            }
            State::Taken => State::Taken,
        })
    }

    pub(crate) fn ready(answer: Result<T>) -> Self {
        Self(State::Ready(Box::new(answer)))
    }

    /// Work that makes progress only while it is polled.
    pub(crate) fn lazy(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(State::Waiting { future: future.boxed(), unsent: Unsent::so_far(), forks: forks() })
    }

    /// Work that begins now, and ends whatever becomes of its caller.
    pub(crate) fn detached(runtime: &Runtime, future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let stopped = || Err(Error::new(ErrorKind::Cancelled, "the cache's runtime stopped before the call ended"));
        let begin = || {
            let mut ending = runtime.start(future).map(move |ended| ended.unwrap_or_else(stopped));
            (&mut ending).now_or_never().map_or_else(|| Self::lazy(ending), Self::ready)
        };
        gathered(begin).0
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
            State::Waiting { future, unsent, .. } => {
                unsent.pass_on();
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
struct Bell {
    rung: Mutex<bool>,
    changed: Condvar,
    sleeper: usize,
}

impl Bell {
    fn wait(&self, patience: Duration) {
        let waited = self.changed.wait_timeout_while(lock(&self.rung), patience, |rung| !*rung);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        *lock(&self.rung) = true;
        // A thread that has read its own answer is awake.
        if self.sleeper != this_thread() {
            self.changed.notify_one();
        }
    }
}
