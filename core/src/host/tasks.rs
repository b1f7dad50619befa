//! Tasks that belong to no thread. One runs on the runtime, unless it was woken by a thread that is
//! reading Redis's answers: that thread runs it, and so gets its own answer with no switch.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use async_task::{FallibleTask, Runnable};

use super::Runtime;

thread_local! {
    // Without a destructor, so that it can be used in exit handlers too.
    static WOKEN: Cell<Option<ManuallyDrop<VecDeque<Runnable>>>> = const { Cell::new(None) };
}

/// A task's result, or `None` if it panicked or its runtime stopped. Dropping this lets the task go on.
pub(crate) struct Started<T>(Option<FallibleTask<T>>);

impl Runtime {
    /// Runs `task` here until it first has to wait. Work that never waits thus needs no thread, and
    /// commands reach Redis in the order of their calls.
    pub fn start<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Started<T> {
        let runtime = self.clone();
        let schedule = move |runnable: Runnable| match WOKEN.take() {
            Some(mut woken) => {
                woken.push_back(runnable);
                WOKEN.set(Some(woken));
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
    struct Outer(Option<ManuallyDrop<VecDeque<Runnable>>>);
    impl Drop for Outer {
        fn drop(&mut self) {
            let left_by_a_panic = WOKEN.replace(self.0.take()).map(ManuallyDrop::into_inner);
            left_by_a_panic.into_iter().flatten().for_each(Runnable::schedule);
        }
    }
    let _outer = Outer(WOKEN.replace(Some(ManuallyDrop::default())));
    let result = work();
    while let Some(runnable) = next_woken() {
        // A panic ends its own task, not the connection's or a stranger's call.
        let _ = catch_unwind(AssertUnwindSafe(|| runnable.run()));
    }
    result
}

fn next_woken() -> Option<Runnable> {
    let mut woken = WOKEN.take()?;
    let next = woken.pop_front();
    WOKEN.set(Some(woken));
    next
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
