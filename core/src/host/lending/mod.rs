//! Lets a caller that waits for Redis do the I/O itself. This saves the two thread switches of going
//! through the runtime, which cost as much as a round trip on a fast network.
//!
//! 1. A call queues commands on a [`SharedConnection`], and its [`Pending`] remembers that connection (`used.rs`).
//! 2. The thread or event loop that waits for the `Pending` borrows the connection, if nobody else is waiting on it
//!    (`connection.rs`). Otherwise the runtime does the I/O.
//! 3. Whoever reads the replies also runs the tasks that they wake (`tasks.rs`), except for work on large values.
//! 4. The runtime takes back a connection that its borrower has not used for a [`TICK`].

mod connection;
mod event_loop;
mod pending;
mod poller;
mod socket;
mod tasks;
mod used;
mod wake_queue;

pub(crate) use connection::TICK;
pub use connection::{FollowUp, SharedConnection, Transport};
pub use pending::Pending;
pub use poller::Descriptor;
pub(crate) use socket::LendableSocket;
pub(crate) use tasks::move_to_pool_if_large;
pub(crate) use used::with_caller_io;
pub use wake_queue::WakeQueue;

/// Lets this crate's interleaving tests drive the hand-overs with a transport of their own.
#[cfg(feature = "interleavings")]
pub mod interleavings {
    pub use super::{FollowUp, SharedConnection, Transport};

    /// Begins a call. `begin` queues its commands, and returns the wait for their replies.
    pub fn start_call<T: Send + 'static, F>(begin: impl FnOnce() -> F) -> super::Pending<T>
    where
        F: Future<Output = crate::Result<T>> + Send + 'static,
    {
        super::with_caller_io(|| super::Pending::lazy(begin()))
    }
}
