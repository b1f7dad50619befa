//! The record of tag invalidations and clears, against which entries are checked when read.
//!
//! Invalidating writes one record and touches no entry, so its cost does not grow with them.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};

use foldhash::HashMap;

use super::revisions::Revisions;
use super::snapshots::History;
use super::tags::Tags;
use crate::host::interleaved::{AtomicU64, RwLock, RwLockReadGuard};

/// The most tags whose last invalidation is known exactly, here and in Redis.
pub(crate) const EXACT_RECORDS: usize = 131_072;

/// A place in the order of tag invalidations and clears. Those after it may end an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stamp {
    /// Which ledger in Redis `count` belongs to; 0 while none is known.
    pub epoch: u64,
    pub count: u64,
    /// The same moment in this process's own order, which also covers unconfirmed invalidations.
    pub version: u64,
}

/// What an invalidation ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Tag(u64),
    Everything,
}

/// The state of the fleet's ledger in Redis, and the records that led there from `since`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Update {
    pub epoch: u64,
    pub since: u64,
    pub count: u64,
    pub floor: u64,
    pub cleared: u64,
    /// Tags, each with the count of its invalidation.
    pub records: Vec<(u64, u64)>,
}

pub(crate) struct Ledger {
    state: RwLock<State>,
    /// Counts the changes to `state`, and the entries that a part has ended.
    version: AtomicU64,
    revisions: Arc<Revisions>,
}

#[derive(Default)]
struct State {
    epoch: u64,
    /// The mirror has every record of the fleet's up to here.
    count: u64,
    mirror: Records,
    /// Invalidations that Redis has not ordered, by `version`.
    local: Records,
    history: History<Stamp>,
}

impl Ledger {
    pub fn new(revisions: Arc<Revisions>) -> Self {
        Self { state: RwLock::default(), version: AtomicU64::new(0), revisions }
    }

    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub fn stamp(&self) -> Stamp {
        self.read().stamp(self.version())
    }

    /// The stamp that an entry would have got at an earlier moment, unless that is too long ago.
    pub fn stamp_at(&self, moment: u64) -> Option<Stamp> {
        let state = self.read();
        state.history.at(moment, state.stamp(self.version()))
    }

    /// Tells calls that begin from now on, and tickets if there can be any, that a part has ended an entry.
    pub fn note_ended_entry(&self, may_have_tickets: bool) {
        self.version.fetch_add(1, SeqCst);
        if may_have_tickets {
            self.revisions.bump_global();
        }
    }

    /// Whether no invalidation after `stamp` has ended an entry with these tags.
    pub fn is_valid(&self, tags: &Tags, stamp: Stamp) -> bool {
        let state = self.read();
        stamp.epoch == state.epoch
            && state.mirror.last_for(tags) <= stamp.count
            && state.local.last_for(tags) <= stamp.version
    }

    /// The count of the fleet's last invalidation that reaches these tags.
    pub fn last_for(&self, tags: &Tags) -> u64 {
        self.read().mirror.last_for(tags)
    }

    pub fn invalidate_locally(&self, scopes: &[Scope]) {
        self.change(|state, version| {
            for scope in scopes {
                match scope {
                    Scope::Tag(tag) => state.local.record(*tag, version),
                    Scope::Everything => state.local.cleared = version,
                }
            }
        });
    }

    /// Takes in news from the fleet. False if records before it are missing, and must be loaded.
    pub fn apply(&self, update: &Update) -> bool {
        let known = self.stamp();
        (known.epoch == update.epoch && known.count >= update.count) || self.change(|state, _| state.merge(update))
    }

    /// Takes in records that were loaded from Redis, which may be those of a new ledger. News that
    /// came while they were on their way is lost then, but has asked for another load.
    pub fn load(&self, update: &Update) {
        if self.stamp().epoch == update.epoch {
            self.apply(update);
            return;
        }
        self.change(|state, _| {
            (state.epoch, state.count, state.mirror) = (update.epoch, update.since, Records::default());
            state.merge(update)
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, u64) -> T) -> T {
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let before = state.stamp(self.version.fetch_add(1, SeqCst));
        state.history.note_change(before);
        let outcome = change(&mut state, before.version + 1);
        self.revisions.bump_global();
        outcome
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn stamp(&self, version: u64) -> Stamp {
        Stamp { epoch: self.epoch, count: self.count, version }
    }

    /// Records take effect even out of order: that can only invalidate more.
    fn merge(&mut self, update: &Update) -> bool {
        update.records.iter().for_each(|&(tag, count)| self.mirror.record(tag, count));
        self.mirror.raise_floor(update.floor);
        self.mirror.cleared = self.mirror.cleared.max(update.cleared);
        let follows = self.epoch == update.epoch && self.count >= update.since;
        if follows {
            self.count = self.count.max(update.count);
        }
        follows
    }
}

#[derive(Default)]
struct Records {
    by_tag: HashMap<u64, u64>,
    oldest_first: BTreeSet<(u64, u64)>,
    /// Records up to here were dropped, so any tag may have been invalidated then.
    floor: u64,
    cleared: u64,
}

impl Records {
    fn last_for(&self, tags: &Tags) -> u64 {
        let last = match tags {
            Tags::None => return self.cleared,
            Tags::Listed(tags) => tags.iter().filter_map(|tag| self.by_tag.get(tag).copied()).max(),
            Tags::Any => self.oldest_first.last().map(|(count, _)| *count),
        };
        last.unwrap_or(0).max(self.floor).max(self.cleared)
    }

    fn record(&mut self, tag: u64, count: u64) {
        let known = self.by_tag.entry(tag).or_default();
        self.oldest_first.remove(&(*known, tag));
        *known = count.max(*known);
        self.oldest_first.insert((*known, tag));
        if let Some(&(oldest, _)) = self.oldest_first.first().filter(|_| self.by_tag.len() > EXACT_RECORDS) {
            self.raise_floor(oldest);
        }
    }

    fn raise_floor(&mut self, floor: u64) {
        self.floor = self.floor.max(floor);
        while let Some(&(_, tag)) = self.oldest_first.first().filter(|(count, _)| *count <= floor) {
            self.oldest_first.pop_first();
            self.by_tag.remove(&tag);
        }
    }
}
