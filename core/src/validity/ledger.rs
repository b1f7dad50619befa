//! The record of tag invalidations and clears, against which entries are checked when read.
//!
//! Invalidating writes one record and touches no entry, so its cost does not grow with them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use super::mirror::{LookedUp, Mirror, Update};
use super::records::{Records, Scope};
use super::replica_lag::ReplicaLag;
use super::revisions::Revisions;
use super::snapshots::History;
use super::tags::Tags;
use super::verdict::Validity;
use crate::host::CacheClock;
use crate::host::interleaved::{AtomicU64, RwLock, RwLockReadGuard, RwLockWriteGuard};
use crate::time::Time;

/// The tickets of entries that have another cache's tags are indexed under this.
pub(super) const FOREIGN_TAGS: u64 = 1;

/// A place in the order of tag invalidations and clears. Those after it may end an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stamp {
    /// Which ledger in Redis `count` belongs to; 0 while none is known.
    pub epoch: u64,
    pub count: u64,
    /// The same moment in this process's own order, which also covers unconfirmed invalidations.
    pub version: u64,
}

/// How the ledger in Redis began. This matters only until it is first cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Creation {
    /// The ledger's first count, which is also its `cleared`.
    pub count: u64,
    /// When Redis came back empty after an outage, if that is how the last ledger was lost.
    pub restart: Option<Time>,
}

pub(crate) struct Ledger {
    state: RwLock<State>,
    /// Counts the changes to `state`, and the entries that a part has ended.
    version: AtomicU64,
    revisions: Arc<Revisions>,
    clock: Arc<CacheClock>,
    pub replica_lag: Option<ReplicaLag>,
}

#[derive(Default)]
struct State {
    mirror: Mirror,
    creation: Creation,
    /// The mirror of the ledger that Redis lost in an outage which this process saw.
    lost: Option<Box<Mirror>>,
    /// Invalidations that Redis has not ordered, by `version`.
    local: Records,
    history: History<Stamp>,
    /// The ledgers of other caches that have entries built from this one's.
    dependents: Vec<Weak<Ledger>>,
}

impl Ledger {
    pub fn new(revisions: Arc<Revisions>, clock: Arc<CacheClock>, replica_lag: Duration) -> Self {
        Self {
            state: RwLock::default(),
            version: AtomicU64::new(0),
            revisions,
            clock,
            replica_lag: ReplicaLag::new(replica_lag),
        }
    }

    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub fn stamp(&self) -> Stamp {
        self.read().stamp(self.version())
    }

    /// Returns the stamp that an entry would have got at an earlier moment, unless that is too long ago.
    pub fn stamp_at(&self, moment: u64) -> Option<Stamp> {
        let state = self.read();
        state.history.at(moment, state.stamp(self.version()))
    }

    /// Checks an entry with these tags against the invalidations after its `stamp`.
    pub fn check(&self, tags: &Tags, stamp: Stamp) -> Validity {
        let state = self.read();
        if stamp.epoch != state.mirror.epoch {
            return Validity::Ended;
        }
        state.mirror.check(tags, stamp.count).and(state.local.check(tags, stamp.version))
    }

    pub fn is_valid(&self, tags: &Tags, stamp: Stamp) -> bool {
        self.check(tags, stamp) == Validity::Valid
    }

    /// Returns true if an invalidation that Redis has confirmed ends the entry.
    pub fn has_ended(&self, tags: &Tags, stamp: Stamp) -> bool {
        let mirror = &self.read().mirror;
        stamp.epoch == mirror.epoch && mirror.records.check(tags, stamp.count) == Validity::Ended
    }

    /// Checks an entry against the confirmed invalidations that this process knew of at `version`.
    pub fn was_valid_at(&self, tags: &Tags, stamp: Stamp, version: u64) -> bool {
        let mirror = &self.read().mirror;
        stamp.epoch == mirror.epoch && mirror.was_valid_at(tags, stamp.count, version)
    }

    /// Returns the count of the fleet's last known invalidation that reaches these tags.
    pub fn last_for(&self, tags: &Tags) -> u64 {
        self.read().mirror.records.last_for(tags)
    }

    /// Returns how the ledger began, unless it has been cleared since.
    pub fn creation(&self) -> Option<Creation> {
        let state = self.read();
        Some(state.creation).filter(|creation| creation.count == state.mirror.records.cleared)
    }

    /// Returns a stamp in the current ledger for an entry that was valid in the lost one.
    pub fn carry_over(&self, tags: &Tags, stamp: Stamp) -> Option<Stamp> {
        let state = self.read();
        let lost = state.lost.as_ref().filter(|lost| lost.epoch == stamp.epoch)?;
        let carried = Stamp { epoch: state.mirror.epoch, count: state.creation.count, ..stamp };
        (lost.check(tags, stamp.count) == Validity::Valid).then_some(carried)
    }

    pub fn forget_lost(&self) {
        if self.read().lost.is_some() {
            self.write().lost = None;
        }
    }

    /// Returns true if an entry is so old that its tags may have to be looked up.
    pub fn predates_mirror(&self, stamp: Stamp) -> bool {
        stamp.count < self.read().mirror.complete_since
    }

    /// Returns the tags that must be looked up to check an entry, and the count up to which records are missing.
    pub fn tags_to_look_up(&self, tags: &[u64], stamp: Stamp) -> (Vec<u64>, u64) {
        let mirror = &self.read().mirror;
        let tags = if stamp.epoch == mirror.epoch && stamp.count < mirror.complete_since { tags } else { &[] };
        (tags.iter().copied().filter(|tag| !mirror.is_looked_up(*tag)).collect(), mirror.complete_since)
    }

    /// Takes in Redis's answer, unless more records have gone missing since `tags_to_look_up`.
    pub fn note_looked_up(&self, epoch: u64, complete_since: u64, records: impl Iterator<Item = (u64, LookedUp)>) {
        let mirror = &mut self.write().mirror;
        if (mirror.epoch, mirror.complete_since) == (epoch, complete_since) {
            mirror.note_looked_up(records);
        }
    }

    /// Tells the calls that begin from now on, and the tickets indexed under `parts`, that a part has ended an entry.
    pub fn note_ended_entry(&self, parts: u64) {
        self.version.fetch_add(1, SeqCst);
        self.revisions.revoke_under([parts]);
    }

    /// Makes each change here count as one that may have ended an entry of the other ledger's cache.
    pub fn add_dependent(&self, other: &Arc<Self>) {
        let is_other = |known: &Weak<Self>| known.as_ptr() == Arc::as_ptr(other);
        if !self.read().dependents.iter().any(is_other) {
            let dependents = &mut self.write().dependents;
            dependents.retain(|known| known.strong_count() > 0);
            dependents.push(Arc::downgrade(other));
        }
    }

    pub fn invalidate_locally(&self, scopes: &[Scope], is_soft: bool) {
        self.change(|state, version| {
            let now = self.clock.now();
            scopes.iter().for_each(|scope| state.local.record(*scope, version, is_soft.then_some(now)));
            self.announce(scopes.contains(&Scope::Everything), scopes.iter().filter_map(Scope::tag), now);
        });
    }

    /// Notes for `replica_lag` that the key was invalidated just now, or without one that anything may have been.
    pub fn note_lag(&self, key: Option<&str>) {
        match (&self.replica_lag, key) {
            (Some(lag), Some(key)) => lag.note_key(key, self.clock.now()),
            (Some(lag), None) => lag.note_all(self.clock.now()),
            (None, _) => {}
        }
    }

    /// Takes in news from the fleet. Returns false if records before it are missing, and must be loaded.
    pub fn apply(&self, update: &Update) -> bool {
        self.has(update) || self.change(|state, version| self.merge(state, update, version))
    }

    /// Takes in what was loaded from Redis, which may be a new ledger. News that came meanwhile is lost
    /// then, but has asked for another load. `had_outage` tells whether Redis was away since the last load.
    pub fn load(&self, update: &Update, creation: Creation, had_outage: bool) {
        if self.has(update) {
            return;
        }
        self.change(|state, version| {
            if state.mirror.epoch != update.epoch {
                let old = std::mem::replace(&mut state.mirror, Mirror::new(update.epoch));
                state.lost = (had_outage && creation.restart.is_some()).then(|| Box::new(old));
                state.creation = creation;
                self.revisions.bump_global();
            }
            if state.mirror.count < update.since {
                state.mirror.skip_to(update.since);
                self.note_lag(None);
                self.revisions.bump_global();
            }
            self.merge(state, update, version)
        });
    }

    fn merge(&self, state: &mut State, update: &Update, version: u64) -> bool {
        let now = self.clock.now();
        self.announce(update.cleared > state.mirror.records.cleared, update.records.iter().map(|(tag, _)| *tag), now);
        state.mirror.merge(update, version, now)
    }

    /// Ends the tickets that an invalidation reaches. A renewal has to wait for the ledger's lock, and so sees it.
    fn announce(&self, is_clear: bool, tags: impl Iterator<Item = u64> + Clone, now: Time) {
        if is_clear {
            self.revisions.bump_global();
            self.note_lag(None);
        }
        self.replica_lag.iter().for_each(|lag| tags.clone().for_each(|tag| lag.note_tag(tag, now)));
        self.revisions.revoke_tagged(tags);
    }

    fn has(&self, update: &Update) -> bool {
        let known = self.stamp();
        known.epoch == update.epoch && known.count >= update.count
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, u64) -> T) -> T {
        let mut state = self.write();
        let before = state.stamp(self.version.fetch_add(1, SeqCst));
        state.history.note_change(before);
        let outcome = change(&mut state, before.version + 1);
        // Otherwise tickets would hide what each fold ends, and all of that would end at their renewal.
        let State { mirror, local, .. } = &mut *state;
        for tag in mirror.records.newly_folded.drain(..).chain(local.newly_folded.drain(..)) {
            self.revisions.revoke_bucket(tag);
        }
        for other in state.dependents.iter().filter_map(Weak::upgrade) {
            other.note_ended_entry(FOREIGN_TAGS);
        }
        outcome
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn stamp(&self, version: u64) -> Stamp {
        Stamp { epoch: self.mirror.epoch, count: self.mirror.count, version }
    }
}
