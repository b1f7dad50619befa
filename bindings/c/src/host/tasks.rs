//! The executor behind a loop: futures that are polled only on the host's thread, and a descriptor
//! that is readable while one of them can go on.

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, Aborted, BoxFuture, FutureExt};
use herdgate::WakeQueue;

pub(crate) struct Tasks {
    wakes: Arc<WakeQueue>,
    state: Mutex<State>,
}

impl Tasks {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { wakes: WakeQueue::new()?, state: Mutex::default() }))
    }

    pub(crate) fn descriptor(&self) -> c_int {
        // Windows documents that a socket's handle fits in 32 bits.
        self.wakes.descriptor() as c_int
    }

    pub(crate) fn len(&self) -> usize {
        self.state().tasks.len()
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.state().closing
    }

    /// Queues `work`. `then` runs exactly once, after `work` has ended or been cancelled and dropped.
    pub(crate) fn spawn<T: Send>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(Result<T, Aborted>) + Send + 'static,
    ) -> u64 {
        let (abort, registration) = AbortHandle::new_pair();
        let future = async move {
            let result = Abortable::new(work, registration).await;
            then(result);
        };
        let task = Task { future: Some(future.boxed()), abort, woken_while_polled: false };
        let mut state = self.state();
        state.last_id += 1;
        let id = state.last_id;
        state.tasks.insert(id, task);
        drop(state);
        self.wakes.waker(id).wake();
        id
    }

    /// Returns false if the task has ended.
    pub(crate) fn cancel(&self, id: u64) -> bool {
        let abort = self.state().tasks.get(&id).map(|task| task.abort.clone());
        abort.map(|abort| abort.abort()).is_some()
    }

    /// Waits until a task can go on, the time has passed or a signal has been handled.
    pub(crate) fn wait(&self, timeout_ms: c_int) {
        self.wakes.wait(timeout_ms.try_into().ok().map(Duration::from_millis));
    }

    pub(crate) fn run_woken(&self) {
        for id in self.wakes.drain() {
            self.poll(id);
        }
    }

    /// Cancels every task, and runs what follows each, oldest first.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.closing = true;
        let mut ids: Vec<u64> = state.tasks.keys().copied().collect();
        drop(state);
        ids.sort_unstable();
        for id in ids {
            self.cancel(id);
            self.poll(id);
        }
    }

    /// Polls a task. No lock is held during the poll, so a callback may begin, cancel or run other calls.
    fn poll(&self, id: u64) {
        let future = self.state().tasks.get_mut(&id).and_then(|task| {
            task.woken_while_polled = task.future.is_none();
            task.future.take()
        });
        let Some(mut future) = future else {
            return;
        };
        let waker = self.wakes.waker(id);
        let polled = self.wakes.poll(&mut future, &waker);
        let mut state = self.state();
        if polled.is_ready() {
            state.tasks.remove(&id);
        } else if let Some(task) = state.tasks.get_mut(&id) {
            task.future = Some(future);
            if task.woken_while_polled {
                waker.wake();
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct State {
    closing: bool,
    last_id: u64,
    tasks: HashMap<u64, Task>,
}

struct Task {
    /// The future is taken out while it is polled.
    future: Option<BoxFuture<'static, ()>>,
    abort: AbortHandle,
    woken_while_polled: bool,
}
