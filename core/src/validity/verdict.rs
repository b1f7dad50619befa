//! What the ledger says about an entry, and the soft invalidations that leave it stale.

use smallvec::SmallVec;

use crate::time::Time;

/// A tag remembers this many soft invalidations apart.
const MOST_EXPIRIES: usize = 8;

/// The variants are ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Validity {
    Ended,
    /// The entry is older than the mirror, and its tags have yet to be looked up.
    Unknown,
    /// A soft invalidation made it stale at this time, or when it was stored if that is later.
    Expired(Time),
    Valid,
}

impl Validity {
    /// Combines two verdicts on one entry. An `Unknown` one is served while Redis cannot be asked, so it must
    /// not hide a soft invalidation, which then counts as hard.
    pub fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Unknown, Self::Expired(_)) => Self::Ended,
            (worse, _) => worse,
        }
    }
}

/// The soft invalidations of a tag since its last hard one.
#[derive(Clone)]
pub(crate) struct Expiries {
    /// The place of the last hard invalidation.
    pub hard: u64,
    /// The place and time of each, oldest first.
    pub soft: SmallVec<[(u64, Time); 2]>,
}

impl Expiries {
    pub fn add(&mut self, place: u64, time: Time) {
        self.soft.push((place, time));
        if self.soft.len() > MOST_EXPIRIES {
            // The two closest in time become one with the earlier time, which can only shorten a window.
            let gap = |index: &usize| self.soft[*index].1.since(self.soft[index - 1].1);
            let later = (1..self.soft.len()).min_by_key(gap).unwrap_or(1);
            self.soft[later - 1].0 = self.soft.remove(later).0;
        }
    }
}

/// Judges an entry by one of its tags, whose last invalidation of either kind is at the place `last`.
pub(super) fn judge(last: u64, expiries: Option<&Expiries>, stamp: u64) -> Validity {
    if last <= stamp {
        return Validity::Valid;
    }
    let soft = expiries.filter(|expiries| expiries.hard <= stamp).map_or(&[][..], |expiries| &expiries.soft);
    soft.iter().find(|(place, _)| *place > stamp).map_or(Validity::Ended, |(_, time)| Validity::Expired(*time))
}
