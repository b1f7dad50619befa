//! How the core wakes an event loop without entering Python: a byte on a socket that it watches.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::Waker;

use herdgate::WakeQueue;
use pyo3::prelude::*;

#[pyclass(frozen, module = "herdgate._native")]
pub struct Wakeups {
    queue: Arc<WakeQueue>,
    sockets: Arc<Sockets>,
}

/// Both ends close together, so that no write meets a closed reader.
struct Sockets {
    reader: UnixStream,
    writer: UnixStream,
    forks: u32,
}

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let sockets = Arc::new(Sockets { reader, writer, forks: herdgate::forks() });
        let signalled = Arc::clone(&sockets);
        // A write fails only if the socket is full, and then the loop wakes anyway.
        let queue = WakeQueue::new(move || drop((&signalled.writer).write(&[0])));
        Ok(Self { queue, sockets })
    }

    /// The descriptor that becomes readable.
    fn fileno(&self) -> RawFd {
        self.sockets.reader.as_raw_fd()
    }

    /// The ids of the waits to poll again. A forked child must not take its parent's.
    fn drain(&self) -> Vec<u64> {
        if self.sockets.forks != herdgate::forks() {
            return Vec::new();
        }
        drop((&self.sockets.reader).read(&mut [0; 64]));
        self.queue.drain()
    }
}

impl Wakeups {
    pub fn waker(&self, id: u64) -> Waker {
        self.queue.waker(id)
    }
}
