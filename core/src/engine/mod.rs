//! One process's share of a cache: its flights, and every change to its tiers.
//!
//! A miss goes through [`flight`]. Plain operations are in [`ops`], and the fleet's news comes in through [`bus`].

mod bus;
mod flight;
mod lifecycle;
mod ops;
mod revalidation;
mod state;

pub(crate) use flight::{
    Baseline, Fetched, HeldSlot, JoinRequest, Joined, Leadership, Mailbox, NoResult, Notice, Recipient, Sharing, Slot,
    SlotShares, Verification, Waiter, WaiterId,
};
pub use lifecycle::before_exit;
pub use ops::Deleted;
pub(crate) use ops::{FleetWriter, LocalWriter, unconfirmed};
pub(crate) use state::Engine;
