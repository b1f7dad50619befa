//! Fits the cache into its host's process: the clock, threads, forks, event loops and logs.

mod clock;
mod fork;
pub(crate) mod interleaved;
mod lending;
mod logs;
mod random;
mod runtime;
mod threads;

pub(crate) use clock::CacheClock;
pub use clock::Clock;
pub(crate) use fork::{ClosedInChildren, hold_forks};
pub use fork::{PerProcess, forks};
#[cfg(feature = "interleavings")]
pub use lending::interleavings;
pub use lending::{Descriptor, Pending, WakeQueue};
pub(crate) use lending::{
    FollowUp, LendableSocket, SharedConnection, TICK, Transport, move_to_pool_if_large, with_caller_io,
};
pub use logs::Log;
pub(crate) use logs::{Logs, Notifier};
pub(crate) use random::Random;
pub use runtime::spawn_blocking;
pub(crate) use runtime::{Runtime, SLEEP_SLICES};
pub(crate) use threads::{lock, this_thread};
