//! What can end an entry before its life does: tags and their ledger, its parts, and a ticket's revisions.

mod ledger;
mod mirror;
mod parts;
mod records;
mod replica_lag;
mod revisions;
mod snapshots;
mod tags;
mod verdict;

pub(crate) use ledger::{Creation, Ledger, Stamp};
pub(crate) use mirror::{LookedUp, Update};
pub(crate) use parts::{Dependents, ForeignTags, ListId, Part, PartRead, Parts, Seen};
pub(crate) use records::{EXACT_RECORDS, Scope};
pub(crate) use revisions::KeyVersion;
pub use revisions::{Revisions, Ticket};
pub use snapshots::moment;
pub(crate) use snapshots::{KeyHistory, last_moment};
pub(crate) use tags::Tags;
pub(crate) use verdict::{Expiries, Validity};
