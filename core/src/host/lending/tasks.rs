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

thread_local! {
    // This is set inside `run_woken_here`. It has no destructor, so that it works in exit handlers too.
    static WOKEN: Cell<Option<ManuallyDrop<VecDeque<Runnable>>>> = const { Cell::new(None) };
}

/// Gives a task's result, or `None` if it panicked or its runtime stopped. Dropping this lets the task go on.
pub(crate) struct Started<T>(Option<FallibleTask<T>>);

impl Runtime {
    /// Runs `task` here until it first has to wait. Work that never waits thus needs no thread, and
    /// commands reach Redis in the order of their calls.
    pub fn start<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Started<T> {
        let runtime = self.clone();
        let schedule = move |runnable: Runnable| match replace_woken(None) {
            Some(mut woken) => {
                woken.push_back(runnable);
                replace_woken(Some(woken));
            }
            None => drop(runtime.spawn(async { runnable.run() })),
        };
        // The thread may be inside a caller's tokio task, whose budget is not ours to wait for.
        let (runnable, task) = async_task::spawn(tokio::task::unconstrained(task), schedule);
        runnable.run();
        Started(Some(task.fallible()))
    }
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
