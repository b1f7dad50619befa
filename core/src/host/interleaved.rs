//! The locks and atomics of tickets, the ledger and the flight table. The feature `interleavings`
//! swaps in shuttle's, so that tests decide which thread runs at each of them.

#[cfg(not(feature = "interleavings"))]
use std::sync;

#[cfg(feature = "interleavings")]
use shuttle::sync;
pub(crate) use sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
pub(crate) use sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};

/// As [`super::lock`].
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
