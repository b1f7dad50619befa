//! The core wakes an event loop without entering Python, through a descriptor that the loop watches.

use std::sync::Arc;
use std::task::Poll;

use herdgate::{Descriptor, WakeQueue};
use pyo3::prelude::*;

#[pyclass(frozen, module = "herdgate._native")]
pub struct Wakeups(Arc<WakeQueue>);

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self(WakeQueue::new()?))
    }

    /// Returns the descriptor, which is readable while `drain` has ids.
    fn fileno(&self) -> Descriptor {
        self.0.descriptor()
    }

    /// Takes the ids of the waits to poll again.
    fn drain(&self) -> Vec<u64> {
        self.0.drain()
    }
}

impl Wakeups {
    /// Polls a call. If it has no answer yet, `drain` returns `id` when it may have one.
    pub fn poll<F: Future + Unpin>(&self, call: &mut F, id: u64) -> Option<F::Output> {
        match self.0.poll(call, &self.0.waker(id)) {
            Poll::Ready(answer) => Some(answer),
            Poll::Pending => None,
        }
    }
}
