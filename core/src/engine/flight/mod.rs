//! A flight is one fetch and its waiters in this process.
//!
//! A caller [`join`]s it, its [`driver`] gets the lease and elects a leader, and the leader's [`leadership`] ends it.

mod backoff;
mod driver;
mod handover;
mod id;
mod join;
mod leadership;
mod mailbox;
mod news;
mod remote;
mod slots;
mod state;
mod supervision;
mod table;
mod verification;
mod waiters;

pub(crate) use handover::NoResult;
pub(crate) use id::Sharing;
pub(crate) use join::{JoinRequest, Joined, WaiterId};
pub(crate) use leadership::{Fetched, Leadership};
pub(crate) use mailbox::{Mailbox, Notice, Recipient};
pub(super) use slots::Limits;
pub(crate) use slots::{HeldSlot, Slot, SlotShares};
pub(super) use state::Phase;
pub(super) use table::{Shard, Table};
pub(crate) use verification::Verification;
pub(crate) use waiters::{Baseline, Waiter};
