//! The Redis tier: entries, leases and invalidations that a fleet shares, as typed operations.

mod bus_health;
mod clears;
mod control;
mod delivery;
mod echoes;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod leases;
mod message;
mod mirror;
mod names;
mod outages;
mod outbox;
mod overtaken;
mod parts;
mod reading;
mod requests;
mod scripts;
mod sealed;
mod slots;
mod state;
mod write_order;
mod writes;

pub(crate) use bus_health::HEARTBEAT_VALIDITY;
pub(crate) use control::LARGE_FROM;
pub(crate) use leases::{
    Commit, Expected, LEASE, LONGEST_LEASE, LeaseReply, LeaseRequest, RENEWAL_INTERVAL, Readiness, Release,
};
pub(crate) use message::{Failure, FailureKind, LeaseNews, LeaseState, Message, Overtaken};
pub(crate) use outages::RECOVERY;
use outbox::Target;
pub(crate) use parts::PartsStored;
pub(crate) use reading::Stored;
pub(crate) use slots::OriginSlots;
use state::is_damage;
pub(crate) use state::{Fleet, RedisResult};
pub(crate) use writes::{Counted, Removal};
