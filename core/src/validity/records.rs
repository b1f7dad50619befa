//! When each tag was last invalidated, in bounded memory.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::tags::Tags;

/// The most tags whose last invalidation is known exactly, here and in Redis.
pub(crate) const EXACT_RECORDS: usize = 131_072;
/// Older records are folded into this many buckets by their tag's hash, as in `ledger.lua`.
const BUCKETS: usize = 131_072;

/// What an invalidation ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Tag(u64),
    Everything,
}

impl Scope {
    pub fn tag(&self) -> Option<u64> {
        if let Self::Tag(tag) = self { Some(*tag) } else { None }
    }
}

/// Places are numbers that grow with time. A folded record counts for every tag in its bucket, so each
/// one ends a few unrelated entries and none ends them all.
#[derive(Default)]
pub(super) struct Records {
    by_tag: HashMap<u64, u64>,
    /// Each record's place and tag.
    oldest_first: BTreeSet<(u64, u64)>,
    /// The latest place that was folded into each bucket. It is empty until the first is.
    buckets: Vec<u64>,
    pub cleared: u64,
}

impl Records {
    /// Returns the place of the last invalidation that reaches an entry with these tags.
    pub fn last_for(&self, tags: &Tags) -> u64 {
        let last = match tags {
            Tags::None => None,
            Tags::Listed(tags) => tags.iter().filter_map(|tag| self.exact(*tag).or_else(|| self.folded(*tag))).max(),
            Tags::Any => self.oldest_first.last().map(|(place, _)| *place),
        };
        last.unwrap_or(0).max(self.cleared)
    }

    pub fn exact(&self, tag: u64) -> Option<u64> {
        self.by_tag.get(&tag).copied()
    }

    pub fn record(&mut self, scope: Scope, place: u64) {
        let Scope::Tag(tag) = scope else {
            self.cleared = self.cleared.max(place);
            return;
        };
        let last = self.exact(tag).or_else(|| self.folded(tag)).unwrap_or(0).max(place);
        if let Some(earlier) = self.by_tag.insert(tag, last) {
            self.oldest_first.remove(&(earlier, tag));
        }
        self.oldest_first.insert((last, tag));
        if self.by_tag.len() > EXACT_RECORDS {
            self.fold_oldest();
        }
    }

    fn folded(&self, tag: u64) -> Option<u64> {
        self.buckets.get(tag as usize % BUCKETS).copied()
    }

    fn fold_oldest(&mut self) {
        let Some((place, tag)) = self.oldest_first.pop_first() else { return };
        self.by_tag.remove(&tag);
        self.buckets.resize(BUCKETS, 0);
        let bucket = &mut self.buckets[tag as usize % BUCKETS];
        *bucket = place.max(*bucket);
    }
}
