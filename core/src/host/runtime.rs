//! The thread on which timers and I/O run, and the pools for blocking work.

use std::sync::OnceLock;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::fork::PerProcess;

const FETCHER_THREADS: usize = 64;
const WORKER_THREADS: usize = 8;
/// A wait for Redis is measured in this many slices, so that a pause of our own process uses up only one.
pub(crate) const SLEEP_SLICES: u32 = 4;

/// Runs a blocking background fetcher on a bounded pool, whose idle threads end after a second.
pub fn spawn_blocking(work: impl FnOnce() + Send + 'static) {
    own_runtime().spawn_blocking(work);
}

/// Runs a cache's timers and I/O, on an injected runtime or else on the process's own.
#[derive(Clone)]
pub(crate) struct Runtime(pub Option<Handle>);

impl Runtime {
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.handle().spawn(task)
    }

    /// Runs the cache's own blocking work. It has a pool apart from fetchers, since those may be waiting for it.
    pub fn spawn_work<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        self.0.as_ref().unwrap_or_else(|| worker_pool()).spawn_blocking(work)
    }

    /// Makes a timer that any thread may poll.
    pub fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> + Send + use<> {
        // In an exit handler this thread can no longer enter the runtime.
        if Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed()) {
            return self.spawn(async move { tokio::time::sleep_until(deadline).await }).map(drop).left_future();
        }
        let _entered = self.handle().enter();
        tokio::time::sleep_until(deadline).right_future()
    }

    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.sleep_until(Instant::now() + duration)
    }

    /// Sleeps until the process has run for about `duration`, not counting time for which it was paused.
    pub async fn sleep_while_running(&self, duration: Duration) {
        for _ in 0..SLEEP_SLICES {
            self.sleep(duration / SLEEP_SLICES).await;
        }
    }

    fn handle(&self) -> &Handle {
        self.0.as_ref().unwrap_or_else(|| own_runtime())
    }
}

fn own_runtime() -> &'static Handle {
    static RUNTIME: PerProcess<OnceLock<Handle>> = PerProcess::new();
    RUNTIME.get_or_make(OnceLock::new).get_or_init(|| {
        let runtime = with_pool("herdgate-fetch", FETCHER_THREADS)
            .enable_all()
            .build()
            .expect("the process has descriptors to spare for a runtime");
        let handle = runtime.handle().clone();
        let run = move || {
            block_signals();
            runtime.block_on(std::future::pending::<()>());
        };
        std::thread::Builder::new().name("herdgate".into()).spawn(run).expect("the process can start a thread");
        handle
    })
}

fn worker_pool() -> &'static Handle {
    static POOL: PerProcess<OnceLock<tokio::runtime::Runtime>> = PerProcess::new();
    let make = || with_pool("herdgate-work", WORKER_THREADS).build().expect("a runtime without I/O cannot fail");
    POOL.get_or_make(OnceLock::new).get_or_init(make).handle()
}

fn with_pool(name: &str, threads: usize) -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(threads).thread_keep_alive(Duration::from_secs(1));
    builder.thread_name(name).on_thread_start(block_signals);
    builder
}

/// Blocks signals on this thread, so that they go to the host's threads and our broken pipes raise none.
#[cfg(unix)]
#[allow(unsafe_code)]
fn block_signals() {
    let mut signals = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before it is read, and only this thread's mask changes.
    unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(signals.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
    }
}

#[cfg(not(unix))]
fn block_signals() {}
