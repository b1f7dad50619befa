//! The Redis tier: entries, leases and invalidations that a fleet shares, as typed operations.

mod bus;
mod control;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod leases;
mod names;
mod operator;
mod overtaken;
mod parts;
mod reading;
mod requests;
mod scripts;
mod sealed;
mod slots;
mod state;
mod writes;

pub(crate) use bus::health::HEARTBEAT_VALIDITY;
pub(crate) use bus::message::{Failure, FailureKind, LeaseNews, LeaseState, Message, Overtaken};
pub(crate) use control::LARGE_FROM;
pub(crate) use leases::{
    Commit, Expected, LEASE, LONGEST_LEASE, LeaseReply, LeaseRequest, RENEWAL_INTERVAL, Readiness, Release,
};
pub(crate) use parts::PartsStored;
pub(crate) use reading::Stored;
pub(crate) use slots::OriginSlots;
use state::is_damage;
pub(crate) use state::{Fleet, RedisResult};
pub(crate) use writes::keys::{Counted, Removal};
pub(crate) use writes::outages::RECOVERY;
use writes::outbox::Target;
