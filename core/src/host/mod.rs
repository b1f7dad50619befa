//! Living inside someone else's process: its clock, threads, forks, event loops and logs.

mod clock;
mod doorbell;
mod fork;
pub(crate) mod interleaved;
mod lending;
mod logs;
mod pending;
mod random;
mod runtime;
mod tasks;
mod wake;

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use clock::CacheClock;
pub use clock::Clock;
pub use doorbell::Descriptor;
pub(crate) use doorbell::wait_until_readable;
pub(crate) use fork::{ClosedInChildren, hold_forks};
pub use fork::{PerProcess, forks};
pub(crate) use lending::{Lendable, Unsent, carried, gathered};
pub use logs::Log;
pub(crate) use logs::{Logs, Notifier};
pub use pending::Pending;
pub(crate) use random::Random;
pub(crate) use runtime::Runtime;
pub use runtime::spawn_blocking;
pub use wake::WakeQueue;

/// Ignores poisoning: one caller's panic must not take the cache from all the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A small number for the calling thread. Unlike `ThreadId`, it works in exit handlers too.
#[inline]
pub(crate) fn this_thread() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    NUMBER.with(|number| {
        if number.get() == 0 {
            number.set(THREADS.fetch_add(1, Relaxed) + 1);
        }
        number.get()
    })
}
