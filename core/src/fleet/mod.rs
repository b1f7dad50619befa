//! The Redis tier: entries, leases and invalidations that a fleet shares, as typed operations.

mod bus_health;
mod delivery;
mod echoes;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod leases;
mod message;
mod mirror;
mod names;
mod outbox;
mod parts;
mod reading;
mod requests;
mod scripts;
mod state;
mod write_order;
mod writes;

pub(crate) use bus_health::HEARTBEAT_VALIDITY;
pub(crate) use leases::{LEASE, LeaseReply, LeaseRequest, Release};
pub(crate) use message::{Ending, Message};
use names::Names;
use outbox::Target;
pub(crate) use parts::PartsStored;
pub(crate) use reading::Stored;
use state::is_damage;
pub(crate) use state::{Fleet, RedisResult};
pub(crate) use writes::Counted;
