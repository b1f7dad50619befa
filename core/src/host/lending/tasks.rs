//! Tasks that belong to no thread. One runs on the runtime, unless it was woken by a thread that is
//! reading Redis's replies: that thread runs it, and so gets its own answer with no thread switch.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use async_task::{FallibleTask, Runnable};

use crate::host::interleaved::thread_local;
use crate::host::runtime::Runtime;

/// From this size on, signing or compressing a value takes much longer than a thread switch.
const LARGE_VALUE_BYTES: usize = 128 << 10;

thread_local! {
    // This is set inside `run_woken_here`. It has no destructor, so that it works in exit handlers too.
    static WOKEN: Cell<Option<ManuallyDrop<VecDeque<Runnable>>>> = const { Cell::new(None) };
    // A running task sets this to have itself scheduled on the worker pool.
    static WANTS_POOL: Cell<bool> = const { Cell::new(false) };
}

/// Gives a task's result, or `None` if it panicked or its runtime stopped. Dropping this lets the task go on.
pub(crate) struct Started<T>(Option<FallibleTask<T>>);

impl Runtime {
    /// Runs `task` here until it first has to wait. Work that never waits thus needs no thread, and
    /// commands reach Redis in the order of their calls.
    pub fn start<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Started<T> {
        let runtime = self.clone();
        let schedule = move |runnable| runtime.schedule(runnable);
        // The thread may be inside a caller's tokio task, whose budget is not ours to wait for.
        let (runnable, task) = async_task::spawn(tokio::task::unconstrained(task), schedule);
        runnable.run();
        Started(Some(task.fallible()))
    }

    fn schedule(&self, runnable: Runnable) {
        if WANTS_POOL.with(Cell::take) {
            self.spawn_work(|| runnable.run());
        } else if let Some(mut woken) = replace_woken(None) {
            woken.push_back(runnable);
            replace_woken(Some(woken));
        } else {
            self.spawn(async { runnable.run() });
        }
    }
}

/// Await this before signing, checking or compressing a value of so many `bytes`. If the value is large and the task
/// is running on a thread that reads replies for others, such as a host's event loop, it continues on the worker
/// pool. A task's first poll, which its own caller makes, never moves, so commands keep the order of their calls.
pub(crate) async fn move_to_pool_if_large(bytes: usize) {
    std::future::poll_fn(|context| {
        if bytes < LARGE_VALUE_BYTES || !is_running_woken_tasks() {
            return Poll::Ready(());
        }
        WANTS_POOL.with(|wants| wants.set(true));
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs `work`, and then the tasks that it woke. The thread must hold none of the cache's locks.
pub(super) fn run_woken_here<T>(work: impl FnOnce() -> T) -> T {
    struct RestoreOuter(Option<VecDeque<Runnable>>);
    impl Drop for RestoreOuter {
        fn drop(&mut self) {
            let left_by_a_panic = replace_woken(self.0.take());
            left_by_a_panic.into_iter().flatten().for_each(Runnable::schedule);
        }
    }
    let _outer = RestoreOuter(replace_woken(Some(VecDeque::new())));
    let result = work();
    while let Some(runnable) = next_woken() {
        // A panic ends its own task, and not the reader's call.
        let _ = catch_unwind(AssertUnwindSafe(|| runnable.run()));
    }
    result
}

fn is_running_woken_tasks() -> bool {
    let woken = replace_woken(None);
    let is_running = woken.is_some();
    replace_woken(woken);
    is_running
}

fn next_woken() -> Option<Runnable> {
    let mut woken = replace_woken(None)?;
    let next = woken.pop_front();
    replace_woken(Some(woken));
    next
}

fn replace_woken(new: Option<VecDeque<Runnable>>) -> Option<VecDeque<Runnable>> {
    WOKEN.with(|woken| woken.replace(new.map(ManuallyDrop::new))).map(ManuallyDrop::into_inner)
}

impl<T> Future for Started<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.as_mut().map_or(Poll::Ready(None), |task| Pin::new(task).poll(context))
    }
}

impl<T> Drop for Started<T> {
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            task.detach();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn a_task_that_panics_spares_the_reader_and_the_other_tasks() {
        let (wakers, tasks): (Vec<_>, Vec<_>) = [true, false]
            .into_iter()
            .map(|panics| {
                let (wake, woken) = oneshot::channel();
                (wake, Runtime(None).start(woken.map(move |_| assert!(!panics))))
            })
            .unzip();
        run_woken_here(|| wakers.into_iter().for_each(|wake| wake.send(()).unwrap()));
        let outcomes: Vec<_> = tasks.into_iter().map(FutureExt::now_or_never).collect();
        assert_eq!(outcomes, [Some(None), Some(Some(()))]);
    }
}
