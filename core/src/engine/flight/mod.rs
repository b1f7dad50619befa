//! A flight is one fetch and its waiters in this process.
//!
//! A caller [`join`]s it, its [`driver`] gets the lease and elects a leader, and the leader's [`leadership`] ends it.

mod driver;
mod id;
mod join;
mod leadership;
mod mailbox;
mod slots;
mod state;
mod supervision;
mod table;
mod verification;
mod waiters;

pub(crate) use id::Sharing;
pub(crate) use join::{JoinRequest, Joined, WaiterId};
pub(crate) use leadership::{Fetched, Leadership, NoResult};
pub(crate) use mailbox::{Mailbox, Notice, Recipient};
use slots::Slot;
pub(crate) use slots::SlotShare;
pub(super) use slots::Slots;
pub(super) use state::Phase;
pub(super) use table::{Shard, Table};
pub(crate) use verification::Verification;
pub(crate) use waiters::Waiter;
