//! Passes log lines to the host, without calling into it from the cache's threads.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use log::Level;

use super::threads::lock;
use crate::error::Error;

/// A host that never collects its logs keeps only this many.
const MOST_LINES: usize = 256;

pub(crate) type Notifier = Arc<dyn Fn() + Send + Sync>;

/// One line for the host's logging.
#[derive(Clone, Debug)]
pub struct Log {
    /// The level says how serious it is.
    pub level: Level,
    /// The message says what happened. It holds no secret and no line break.
    pub message: String,
    /// The failure of a background fetch. Its cause is the fetcher's own, and may hold secrets.
    pub error: Option<Error>,
}

/// Queues lines for the host to collect, if it gave a notifier. Otherwise they go to the `log` crate.
pub(crate) struct Logs {
    notifier: Option<Notifier>,
    queue: Mutex<VecDeque<Log>>,
    any: AtomicBool,
}

impl Logs {
    pub fn new(notifier: Option<Notifier>) -> Self {
        Self { notifier, queue: Mutex::default(), any: AtomicBool::new(false) }
    }

    pub fn write(&self, level: Level, message: String) {
        self.push(Log { level, message, error: None });
    }

    pub fn push(&self, line: Log) {
        let Some(notify) = &self.notifier else {
            return log::log!(target: "herdgate", line.level, "{}", line.message);
        };
        let mut queue = lock(&self.queue);
        // It may hold a host's exception, so it is dropped after the lock.
        let _oldest = if queue.len() == MOST_LINES { queue.pop_front() } else { None };
        queue.push_back(line);
        self.any.store(true, Relaxed);
        drop(queue);
        notify();
    }

    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn take(&self) -> Vec<Log> {
        let mut queue = lock(&self.queue);
        self.any.store(false, Relaxed);
        queue.drain(..).collect()
    }
}
