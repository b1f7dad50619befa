//! What a call knows about one of its keys.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Caller, Fetch, Request};
use crate::engine::WaiterId;
use crate::entry::Entry;
use crate::observe::TagNames;
use crate::validity::Tags;

pub(super) struct KeyState {
    pub key: Arc<str>,
    pub tags: Tags,
    /// The names of the request's own tags.
    pub tag_names: TagNames,
    /// The fetches that inherit from the answer.
    pub parents: SmallVec<[Fetch; 1]>,
    pub stage: Stage,
    pub waiter_id: Option<WaiterId>,
    /// An entry that is too old, or due for a refresh, to fall back on.
    pub old_entry: Option<Entry>,
    pub refreshing: bool,
    pub rejected: Option<u64>,
    /// How often Redis has had an entry against which the reader's tags could not be checked.
    pub unchecked_entries: u8,
    /// The hits that the key's last ticket served.
    pub hits: u32,
    pub private: bool,
    pub counted_as_miss: bool,
}

pub(super) enum Stage {
    New,
    /// Its flight is asking Redis, or queueing on this call's behalf. That ends soon, by itself.
    Asking,
    /// It waits for a fetch that this call does not run inline, for as long as `wait`.
    Blocked,
    /// This call has the leadership, or is committing its result.
    Leading,
    Answered(Entry),
}

impl KeyState {
    pub fn new(request: &Request<'_>, tags: Tags, caller: &Caller) -> Self {
        Self {
            key: request.key.into(),
            tags,
            tag_names: TagNames::of(request.tags),
            parents: request.running_parents(caller).cloned().collect(),
            stage: Stage::New,
            waiter_id: None,
            old_entry: None,
            refreshing: false,
            rejected: request.rejected,
            unchecked_entries: 0,
            hits: request.hits,
            private: caller.private,
            counted_as_miss: false,
        }
    }
}
