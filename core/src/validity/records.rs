//! When each tag was last invalidated, in bounded memory.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::tags::Tags;
use super::verdict::{Expiries, Validity, judge};
use crate::time::Time;

/// The most tags whose last invalidation is known exactly, here and in Redis.
pub(crate) const EXACT_RECORDS: usize = 131_072;
/// Older records are folded into this many buckets by their tag's hash, as in `ledger.lua`.
pub(super) const BUCKETS: usize = 131_072;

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
    /// The tags whose last invalidation was soft.
    expiries: HashMap<u64, Expiries>,
    /// Each record's place and tag.
    oldest_first: BTreeSet<(u64, u64)>,
    /// The latest place that was folded into each bucket. It is empty until the first is.
    buckets: Vec<u64>,
    /// The tags that were folded since the ledger last ended their buckets' tickets.
    pub newly_folded: Vec<u64>,
    pub cleared: u64,
}

impl Records {
    /// Returns the place of the last invalidation that reaches an entry with these tags.
    pub fn last_for(&self, tags: &Tags) -> u64 {
        let last = match tags {
            Tags::None => None,
            Tags::Listed(tags) => tags.iter().map(|tag| self.last_of(*tag)).max(),
            Tags::Any => self.oldest_first.last().map(|(place, _)| *place),
        };
        last.unwrap_or(0).max(self.cleared)
    }

    pub fn check(&self, tags: &Tags, stamp: u64) -> Validity {
        let by_tag = |tag: &u64| judge(self.last_of(*tag), self.expiries.get(tag), stamp);
        match tags {
            _ if self.last_for(tags) <= stamp => Validity::Valid,
            Tags::Listed(tags) if self.cleared <= stamp => tags.iter().map(by_tag).min().unwrap_or(Validity::Valid),
            _ => Validity::Ended,
        }
    }

    /// `expired_at` is the time of a soft invalidation.
    pub fn record(&mut self, scope: Scope, place: u64, expired_at: Option<Time>) {
        let Scope::Tag(tag) = scope else {
            self.cleared = self.cleared.max(place);
            return;
        };
        let known = self.last_of(tag);
        match (expired_at, self.expiries.get_mut(&tag)) {
            (Some(time), _) if place > known => {
                self.expiries
                    .entry(tag)
                    .or_insert_with(|| Expiries { hard: known, soft: Default::default() })
                    .add(place, time);
            }
            (None, Some(expiries)) if place < known => expiries.hard = expiries.hard.max(place),
            (None, _) => drop(self.expiries.remove(&tag)),
            (Some(_), _) => {}
        }
        let last = known.max(place);
        if let Some(earlier) = self.by_tag.insert(tag, last) {
            self.oldest_first.remove(&(earlier, tag));
        }
        self.oldest_first.insert((last, tag));
        if self.by_tag.len() > EXACT_RECORDS {
            self.fold_oldest();
        }
    }

    fn last_of(&self, tag: u64) -> u64 {
        self.by_tag.get(&tag).or_else(|| self.buckets.get(tag as usize % BUCKETS)).copied().unwrap_or(0)
    }

    fn fold_oldest(&mut self) {
        let Some((place, tag)) = self.oldest_first.pop_first() else { return };
        self.by_tag.remove(&tag);
        self.expiries.remove(&tag);
        self.newly_folded.push(tag);
        self.buckets.resize(BUCKETS, 0);
        let bucket = &mut self.buckets[tag as usize % BUCKETS];
        *bucket = place.max(*bucket);
    }
}
