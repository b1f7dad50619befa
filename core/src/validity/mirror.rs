//! This process's copy of the fleet's ledger.
//!
//! It holds the records since the process started, which the bus brings. For an older entry, the process
//! looks up that entry's tags in Redis. So joining a fleet costs the same however long its history is.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::records::{EXACT_RECORDS, Records, Scope};
use super::tags::Tags;
use super::verdict::{Expiries, Validity, judge};
use crate::time::Time;

const MOST_LOOKED_UP: usize = 2 * EXACT_RECORDS;
/// A result that more invalidations than this have overtaken answers no caller in another process.
const MOST_RECENT: usize = 16_384;

/// The state of the ledger in Redis, and the records that led there from the count `since`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Update {
    pub epoch: u64,
    pub since: u64,
    pub count: u64,
    pub cleared: u64,
    /// Tags, each with the count of its invalidation.
    pub records: Vec<(u64, u64)>,
    pub is_soft: bool,
}

/// What Redis says about one tag.
pub(crate) struct LookedUp {
    /// The count of its last invalidation.
    pub last: u64,
    pub expiries: Option<Box<Expiries>>,
}

#[derive(Default)]
pub(super) struct Mirror {
    pub epoch: u64,
    /// The mirror has every record after `complete_since`, up to `count`.
    pub complete_since: u64,
    pub count: u64,
    pub records: Records,
    /// For some tags, what Redis knew at `complete_since` or later.
    looked_up: HashMap<u64, LookedUp>,
    /// The latest records, in the order in which this process learnt of them.
    recent: VecDeque<Learnt>,
    /// `recent` has every record after this count.
    recent_since: u64,
}

struct Learnt {
    scope: Scope,
    count: u64,
    /// The highest count up to this record, since records may arrive out of order.
    highest: u64,
    /// The ledger's version once it had the record.
    version: u64,
}

impl Mirror {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Checks an entry whose fetch began at the count `stamp`.
    pub fn check(&self, tags: &Tags, stamp: u64) -> Validity {
        let by_tag = |tag| match self.looked_up.get(tag) {
            Some(LookedUp { last, expiries }) => judge(*last, expiries.as_deref(), stamp),
            None => Validity::Unknown,
        };
        let validity = self.records.check(tags, stamp);
        match tags {
            _ if stamp >= self.complete_since => validity,
            Tags::Any => Validity::Ended,
            _ => tags.hashes().iter().map(by_tag).fold(validity, Validity::and),
        }
    }

    /// Returns true if this process knew of nothing that ends the entry while its ledger was at `version`.
    pub fn was_valid_at(&self, tags: &Tags, stamp: u64, version: u64) -> bool {
        let ends_entry = |record: &Learnt| match record.scope {
            Scope::Tag(tag) => record.count > stamp && tags.contains(tag),
            Scope::Everything => record.count > stamp,
        };
        let later = self.recent.range(self.recent.partition_point(|record| record.highest <= stamp)..);
        stamp >= self.recent_since && !later.take_while(|record| record.version <= version).any(ends_entry)
    }

    pub fn is_looked_up(&self, tag: u64) -> bool {
        self.looked_up.contains_key(&tag)
    }

    pub fn note_looked_up(&mut self, records: impl Iterator<Item = (u64, LookedUp)>) {
        if self.looked_up.len() > MOST_LOOKED_UP {
            // An arbitrary half goes, so that only some entries have to be checked again.
            let mut keeps = false;
            self.looked_up.retain(|_, _| {
                keeps = !keeps;
                keeps
            });
        }
        self.looked_up.extend(records);
    }

    /// Gives up on the records that are missing up to `count`.
    pub fn skip_to(&mut self, count: u64) {
        (self.complete_since, self.count) = (count, count);
        self.recent_since = self.recent_since.max(count);
        self.looked_up = HashMap::default();
    }

    /// Returns false if records before the update are missing. Its own take effect anyway, which can only end more.
    pub fn merge(&mut self, update: &Update, version: u64, now: Time) -> bool {
        for &(tag, count) in &update.records {
            self.record(Scope::Tag(tag), count, version, update.is_soft.then_some(now));
        }
        if update.cleared > self.records.cleared {
            self.record(Scope::Everything, update.cleared, version, None);
        }
        let follows = self.epoch == update.epoch && self.count >= update.since;
        if follows {
            self.count = self.count.max(update.count);
        }
        follows
    }

    fn record(&mut self, scope: Scope, count: u64, version: u64, expired_at: Option<Time>) {
        self.records.record(scope, count, expired_at);
        let highest = self.recent.back().map_or(count, |last| last.highest.max(count));
        self.recent.push_back(Learnt { scope, count, highest, version });
        if self.recent.len() > MOST_RECENT
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_since = self.recent_since.max(oldest.highest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soft_invalidation_counts_for_an_entry_whose_tags_are_yet_to_be_looked_up() {
        let (mut mirror, tags, stamp) = (Mirror::new(1), Tags::from_hashes(vec![7]), 5);
        mirror.skip_to(10);
        assert_eq!(mirror.check(&tags, stamp), Validity::Unknown);

        let update = Update { epoch: 1, since: 10, count: 11, cleared: 0, records: vec![(7, 11)], is_soft: true };
        mirror.merge(&update, 1, Time(100));
        assert_eq!(mirror.check(&tags, stamp), Validity::Ended);

        mirror.note_looked_up([(7, LookedUp { last: 0, expiries: None })].into_iter());
        assert_eq!(mirror.check(&tags, stamp), Validity::Expired(Time(100)));
    }
}
