//! What a binding says when it begins a read-through call.

use super::Fetch;
use crate::error::Result;
use crate::limits;
use crate::observe::Trace;
use crate::options::Rules;
use crate::validity::Tags;

/// One key to look up.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The key.
    pub key: &'a str,
    /// This key's own tags, besides those of the options.
    pub tags: &'a [String],
    /// The hits that the key's last ticket served. XFetch draws for them too.
    pub hits: u32,
    /// The [`Entry::id`] of an answer that could not be decoded. It counts as a miss.
    pub rejected: Option<u64>,
    /// How many of this call's answers for the key could not be decoded. After the third the call
    /// fetches for itself alone, and after the fourth it fails.
    pub rejections: u8,
    /// Fetches that inherit this key's answer, as [`Caller::parent`] inherits every key's.
    pub parents: &'a [Fetch],
}

impl<'a> Request<'a> {
    /// A first request for `key`.
    pub fn new(key: &'a str) -> Self {
        Self { key, tags: &[], hits: 0, rejected: None, rejections: 0, parents: &[] }
    }

    /// Returns the reader's tags. A hit checks them too, or a wrong call would work until its entry expired.
    pub(super) fn all_tags(&self, rules: &Rules) -> Result<Tags> {
        let tags = rules.tags.union(&Tags::parse(self.tags)?);
        if tags == Tags::Any {
            limits::check_tag_count(rules.tags.hashes().len() + self.tags.len())?;
        }
        Ok(tags)
    }

    pub(super) fn running_parents<'b>(&'b self, caller: &'b Caller) -> impl Iterator<Item = &'b Fetch> {
        caller.parent.iter().chain(self.parents).filter(|parent| parent.is_running())
    }
}

/// Who makes a call.
#[derive(Clone, Default)]
pub struct Caller {
    /// The fetch inside which the call is made. It inherits from the answer, and lends its slot.
    pub parent: Option<Fetch>,
    /// Whether the call blocks its thread while it waits.
    pub blocking: bool,
    /// Whether it fetches for itself alone, and neither reads nor stores anything.
    pub private: bool,
    /// Where to record what the call waits for, if the host has a tracer.
    pub trace: Option<Trace>,
}
