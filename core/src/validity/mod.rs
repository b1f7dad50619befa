//! What can end an entry before its life does: tags and their ledger, its parts, and a ticket's revisions.

mod ledger;
mod parts;
mod revisions;
mod snapshots;
mod tags;

pub(crate) use ledger::{EXACT_RECORDS, Ledger, Scope, Stamp, Update};
pub(crate) use parts::{Dependents, ListId, Part, PartRead, Parts, Seen};
pub(crate) use revisions::KeyVersion;
pub use revisions::{Revisions, Ticket};
pub use snapshots::moment;
pub(crate) use snapshots::{KeyHistory, last_moment};
pub(crate) use tags::Tags;
