//! What a fetcher throws never leaves JavaScript. The core passes around an error that holds its id.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use herdgate::Error;

/// Tracks which of an environment's thrown values the core still refers to.
#[derive(Debug)]
pub struct ThrownValues {
    /// The ids whose errors the core has dropped, on any thread. JavaScript may forget their values.
    released: Mutex<Vec<u32>>,
    on_release: Waker,
}

impl ThrownValues {
    pub fn new(on_release: Waker) -> Arc<Self> {
        Arc::new(Self { released: Mutex::default(), on_release })
    }

    /// An error that stands for the value which JavaScript keeps under `id`.
    pub fn error_for(self: &Arc<Self>, id: u32, class: &str) -> Error {
        Error::fetcher_raising(class, Thrown { id, values: self.clone() })
    }

    pub fn take_released(&self) -> Vec<u32> {
        std::mem::take(&mut self.released())
    }

    fn released(&self) -> MutexGuard<'_, Vec<u32>> {
        self.released.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The id of the value that `error` stands for, if it does.
pub fn id_of(error: &Error) -> Option<u32> {
    Some(error.cause()?.downcast_ref::<Thrown>()?.id)
}

#[derive(Debug)]
struct Thrown {
    id: u32,
    values: Arc<ThrownValues>,
}

impl std::error::Error for Thrown {}

impl fmt::Display for Thrown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value thrown in JavaScript")
    }
}

impl Drop for Thrown {
    fn drop(&mut self) {
        self.values.released().push(self.id);
        self.values.on_release.wake_by_ref();
    }
}
