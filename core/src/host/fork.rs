//! After `fork`, the child leaks all that it inherited and builds its own.
//!
//! Inherited locks may be held by threads that no longer exist, and dropping an inherited socket
//! or runtime would silence it in the parent, which shares the epoll instance.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

static FORKS: AtomicU32 = AtomicU32::new(0);
/// `fork` takes this for writing. It guards the list of sockets that the child must close.
static GATE: PerProcess<RwLock<Vec<Descriptor>>> = PerProcess::new();

type Descriptor = std::ffi::c_int;

/// Returns a number that changes in a forked child. State from before the change must be leaked.
#[inline]
pub fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// Keeps `fork` waiting, for code that sets up process-wide state: the child could never finish
/// what a thread that vanished had begun. It is not re-entrant.
pub(crate) fn hold_forks() -> RwLockReadGuard<'static, Vec<Descriptor>> {
    gate().read().unwrap_or_else(PoisonError::into_inner)
}

/// A value that each process makes for itself, on first use. A forked child leaks its parent's.
pub struct PerProcess<T>(AtomicPtr<Made<T>>, PhantomData<T>);

struct Made<T> {
    forks: u32,
    value: T,
}

impl<T: Send + Sync> PerProcess<T> {
    /// Makes an empty cell.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    /// Returns the value, if this process has made it.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or came from a box that is freed only when `self` is dropped.
        let made = unsafe { self.0.load(Acquire).as_ref() }?;
        (made.forks == forks()).then_some(&made.value)
    }

    /// Returns the value, and makes it on first use. Racing threads may each run `make`; all but one result are dropped.
    #[inline]
    pub fn get_or_make(&self, make: impl Fn() -> T) -> &T {
        self.get().unwrap_or_else(|| self.make(make))
    }

    #[cold]
    fn make(&self, make: impl Fn() -> T) -> &T {
        #[cfg(unix)]
        handlers::install();
        loop {
            let inherited = self.0.load(Acquire);
            if let Some(value) = self.get() {
                return value;
            }
            let ours = Box::into_raw(Box::new(Made { forks: forks(), value: make() }));
            if self.0.compare_exchange(inherited, ours, AcqRel, Acquire).is_err() {
                // SAFETY: `ours` came from a box, and was never shared.
                drop(unsafe { Box::from_raw(ours) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let made = *self.0.get_mut();
        // SAFETY: the pointer is null or came from a box, and `&mut self` means that nobody borrows it.
        unsafe {
            if made.as_ref().is_some_and(|made| made.forks == forks()) {
                drop(Box::from_raw(made));
            }
        }
    }
}

/// While this lives, forked children close the socket, or Redis would never see the parent hang up.
/// Drop it before the socket.
pub(crate) struct ClosedInChildren(Option<Descriptor>);

impl ClosedInChildren {
    #[cfg(unix)]
    pub fn new(socket: &impl std::os::fd::AsRawFd) -> Self {
        gate().write().unwrap_or_else(PoisonError::into_inner).push(socket.as_raw_fd());
        Self(Some(socket.as_raw_fd()))
    }

    #[cfg(not(unix))]
    pub fn new<S>(_: &S) -> Self {
        Self(None)
    }
}

impl Drop for ClosedInChildren {
    fn drop(&mut self) {
        gate().write().unwrap_or_else(PoisonError::into_inner).retain(|open| Some(*open) != self.0);
    }
}

fn gate() -> &'static RwLock<Vec<Descriptor>> {
    GATE.get_or_make(RwLock::default)
}

#[cfg(unix)]
mod handlers {
    use std::cell::Cell;
    use std::mem::ManuallyDrop;
    use std::sync::RwLockWriteGuard;
    use std::sync::atomic::AtomicBool;

    use super::*;

    thread_local! {
        static HELD: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, Vec<Descriptor>>>>> = const { Cell::new(None) };
    }

    pub fn install() {
        // A fork in mid-call would leave a `Once` locked.
        static INSTALLED: AtomicBool = AtomicBool::new(false);
        if !INSTALLED.swap(true, AcqRel) {
            // SAFETY: the handlers are plain functions that live as long as this library.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        }
    }

    extern "C" fn before() {
        HELD.set(Some(ManuallyDrop::new(gate().write().unwrap_or_else(PoisonError::into_inner))));
    }

    extern "C" fn in_parent() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        for socket in HELD.take().iter().flat_map(|sockets| sockets.iter()) {
            // SAFETY: the descriptor's owner is leaked in the child, so nothing uses or closes it again.
            unsafe { libc::close(*socket) };
        }
    }
}
