//! Carries the core's log lines to the user's logger, off the core's own thread and locks.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use herdgate::{Cache, Level, PerProcess};

use crate::host::jobs::Jobs;
use crate::types::error::c_string;
use crate::types::user_data::{herdgate_destroy, owns_user_data};
use herdgate_log_level::*;

/// How much a log line matters.
#[repr(C)]
pub enum herdgate_log_level {
    HERDGATE_LOG_ERROR = 1,
    HERDGATE_LOG_WARN = 2,
    HERDGATE_LOG_INFO = 3,
    HERDGATE_LOG_DEBUG = 4,
}

/// Receives a cache's log lines one at a time, on a thread of herdgate's or in `herdgate_cache_free`.
#[repr(C)]
pub struct herdgate_logger {
    pub(crate) log: Option<extern "C" fn(user_data: *mut c_void, level: herdgate_log_level, message: *const c_char)>,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

owns_user_data!(herdgate_logger);

impl herdgate_logger {
    pub(crate) fn none() -> Self {
        Self { log: None, user_data: ptr::null_mut(), destroy: None }
    }
}

pub(crate) struct Logs {
    logger: herdgate_logger,
    /// This is set once the cache exists, which needs the notifier first.
    pub cache: OnceLock<Cache>,
}

impl Logs {
    pub(crate) fn new(logger: herdgate_logger) -> Arc<Self> {
        Arc::new(Self { logger, cache: OnceLock::new() })
    }

    /// Returns the function that the core calls when it has queued a line. Only jobs upgrade the weak reference, so the
    /// logger's destructor never runs on a thread that `herdgate_cache_free` does not wait for.
    pub(crate) fn notifier(self: &Arc<Self>, jobs: Arc<PerProcess<Arc<Jobs>>>) -> Arc<dyn Fn() + Send + Sync> {
        let logs = Arc::downgrade(self);
        let scheduled = PerProcess::<Arc<AtomicBool>>::new();
        Arc::new(move || {
            let scheduled = scheduled.get_or_make(Arc::default);
            if scheduled.swap(true, SeqCst) {
                return;
            }
            let (logs, scheduled) = (Weak::clone(&logs), scheduled.clone());
            // The job keeps this, since it knows whether it is too late to run the logger's destructor.
            let mut held = None;
            jobs.get_or_make(Arc::default).spawn(LOGGER_TIMEOUT, move || {
                if let Some(logs) = logs.upgrade() {
                    held.insert(logs).deliver_until_idle(&scheduled);
                }
            });
        })
    }

    pub(crate) fn deliver(&self) {
        let Some(cache) = self.cache.get() else {
            return;
        };
        for line in cache.take_logs() {
            let level = match line.level {
                Level::Error => HERDGATE_LOG_ERROR,
                Level::Warn => HERDGATE_LOG_WARN,
                Level::Info => HERDGATE_LOG_INFO,
                Level::Debug | Level::Trace => HERDGATE_LOG_DEBUG,
            };
            match (self.logger.log, level) {
                (Some(log), level) => log(self.logger.user_data, level, c_string(&line.message).as_ptr()),
                (None, HERDGATE_LOG_ERROR | HERDGATE_LOG_WARN) => write_to_stderr(&line.message),
                (None, _) => {}
            }
        }
    }

    fn deliver_until_idle(&self, scheduled: &AtomicBool) {
        loop {
            self.deliver();
            scheduled.swap(false, SeqCst);
            // A line that was queued during the delivery scheduled no job.
            if !self.cache.get().is_some_and(Cache::has_logs) || scheduled.swap(true, SeqCst) {
                return;
            }
        }
    }
}

/// Writes without `std::io::stderr`, whose lock a forked child could inherit while it is held.
fn write_to_stderr(message: &str) {
    let line = format!("herdgate: {message}\n");
    // SAFETY: the pointer and the length are those of `line`.
    unsafe { libc::write(2, line.as_ptr().cast(), line.len() as _) };
}

const LOGGER_TIMEOUT: Duration = Duration::from_secs(10);
