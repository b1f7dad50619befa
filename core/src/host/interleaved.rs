//! The locks and atomics of tickets, the ledger, the flight table and lending. The feature `interleavings`
//! swaps in shuttle's, so that tests decide which thread runs at each of them.

#[cfg(not(feature = "interleavings"))]
pub(crate) use std::{sync, thread_local};

#[cfg(feature = "interleavings")]
pub(crate) use shuttle::{sync, thread_local};
pub(crate) use sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
pub(crate) use sync::{Condvar, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Locks a mutex even if it is poisoned.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
