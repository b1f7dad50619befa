//! Writes and invalidations that need no lease, and their delivery through an outage.

mod clears;
mod delivery;
pub(super) mod keys;
mod mirror;
pub(super) mod order;
pub(super) mod outages;
pub(super) mod outbox;
