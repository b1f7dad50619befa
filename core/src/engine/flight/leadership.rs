//! The right to fetch one key, and the ways in which that fetch can end.

use std::sync::Arc;
use std::time::Duration;

use log::Level;
use tokio::time::Instant;

use super::handover::NoResult;
use super::id::{FlightId, Sharing};
use super::mailbox::{Election, Notice, Recipient};
use super::slots::Slots;
use super::state::{Flight, Phase};
use super::table::Shard;
use super::verification::Verification;
use crate::engine::Engine;
use crate::entry::{Entry, Record, Value, Windows};
use crate::error::Error;
use crate::fleet::{Commit, Failure, Fleet, Overtaken, PartsStored, Release};
use crate::limits;
use crate::observe::{Labels, TagNames};
use crate::tiers::Provenance;
use crate::time::Time;
use crate::validity::{Parts, Stamp, Tags};

const SHORTEST_LIFE: Duration = Duration::from_millis(50);

/// The right to end a flight. Dropping it elects the newest waiter, so never drop it under a lock of the table.
pub(crate) struct Leadership {
    engine: Arc<Engine>,
    pub id: FlightId,
    /// The caller that is told the outcome. A refresh in the background has none.
    pub owner: Option<Recipient>,
    pub slots: Slots,
    pub previous: Option<Entry>,
    pub deadline: Instant,
    /// The names of the tags that the leader gave for this key alone.
    pub tag_names: TagNames,
    stamp: Stamp,
    generation: u64,
    heard_until: Option<u64>,
    /// The fetcher read from a snapshot that is older than the fetch.
    has_old_snapshot: bool,
    settled: bool,
}

/// A fetcher's result, and how it is to be kept.
pub(crate) struct Fetched {
    pub value: Value,
    pub ended: Time,
    pub life: Duration,
    pub windows: Windows,
    pub fetch_time: Duration,
    pub tags: Tags,
    pub labels: Labels,
    pub parts: Option<Arc<Parts>>,
    /// The ledger's stamp when the fetcher's snapshot began, if that was before the fetch.
    pub snapshot: Option<Stamp>,
    pub verification: Option<Arc<Verification>>,
    pub private: bool,
    /// The result rests on data that was invalidated before the fetch began, so no waiter may have it.
    pub outdated: bool,
}

/// Which tiers have a result when its flight ends.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Nowhere,
    InMemory,
    InBoth,
}

impl Notice {
    /// Drops a notice that its caller has no use for. A lead passes to another waiter.
    pub fn discard(self, engine: &Arc<Engine>) {
        if let Self::Lead(election) = self {
            drop(Leadership::new(engine, *election));
        }
    }
}

impl Leadership {
    pub fn new(engine: &Arc<Engine>, election: Election) -> Box<Self> {
        let Election { id, leader, slots, previous, deadline, stamp, generation, heard_until } = election;
        Box::new(Self {
            engine: engine.clone(),
            id,
            owner: Some(leader),
            slots,
            previous,
            deadline,
            stamp,
            generation,
            heard_until,
            tag_names: TagNames::default(),
            has_old_snapshot: false,
            settled: false,
        })
    }

    pub fn is_expired(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Lets blocking callers on the leader's thread wait, now that the fetcher does not need it.
    pub fn leave_thread(&self) {
        if let Some(Flight { phase: Phase::Fetching(fetching), .. }) =
            self.engine.table.lock(self.id.shard).flights.get_mut(&self.id.number)
        {
            fetching.thread = 0;
        }
    }

    pub fn complete(mut self: Box<Self>, fetched: Fetched) {
        let engine = self.engine.clone();
        let mut entry = Record {
            id: engine.services.random.id(),
            born: fetched.ended,
            expires: fetched.ended + fetched.life,
            windows: fetched.windows,
            fetch_time: fetched.fetch_time,
            tags: fetched.tags,
            labels: fetched.labels,
            stamp: fetched.snapshot.unwrap_or(self.stamp),
            parts: fetched.parts,
            ..Record::bare(fetched.value)
        };
        let lag_ends = engine.tiers.ledger.replica_lag.as_ref().map(|lag| lag.ends(&self.id.key, &entry.tags));
        if let Some(lag_ends) = lag_ends.filter(|lag_ends| entry.born - entry.fetch_time < *lag_ends) {
            // The fetcher may have read the old rows. Even a brief life lets the waiters share its result.
            entry.expires = entry.expires.min(lag_ends.max(entry.born + SHORTEST_LIFE));
            entry.windows = Windows::default();
        }
        if fetched.private || fetched.outdated {
            self.end(if fetched.private { NoResult::Private } else { NoResult::Cancelled }, Notice::Own(entry.into()));
            return;
        }
        self.slots.clear();
        self.has_old_snapshot = fetched.snapshot.is_some();
        let fits = limits::check_value(&self.id.key, &entry.value.bytes).inspect_err(|error| {
            engine.services.logs.write(Level::Warn, format!("a fetched value was returned but not stored: {error}"))
        });
        let storable = fits.is_ok() && !fetched.life.is_zero();
        let Some((verification, fleet)) = fetched.verification.zip(engine.fleet().cloned()) else {
            return self.commit(entry, storable, PartsStored::Yes);
        };
        if !storable || !self.can_commit(&engine.table.lock(self.id.shard), &entry) {
            return self.commit(entry, storable, PartsStored::Failed);
        }
        // The flight goes on fetching meanwhile, so that its lease is renewed.
        self.leave_thread();
        engine.services.runtime.start(async move {
            let verified = verification.run(&fleet).await;
            self.commit(entry, storable, verified);
        });
    }

    /// Gives the error to the flight's waiters too. Returns false if no caller received it.
    pub fn fail(mut self, error: &Error, failure: &Failure) -> bool {
        self.settled = true;
        self.slots.clear();
        let mut shard = self.engine.table.lock(self.id.shard);
        let flight = self.engine.end_fetch(&mut shard, &self.id, NoResult::Failed(failure));
        let told = flight.map_or(0, |flight| flight.tell_all(|_| Notice::Failed(error.clone())));
        self.tell_owner(Notice::Failed(error.clone())) || told > 0
    }

    /// Ends the fetch with nothing for the waiters. Returns false if no caller received the notice.
    pub fn end(mut self, reason: NoResult<'_>, notice: Notice) -> bool {
        self.settled = true;
        self.slots.clear();
        self.engine.hand_over(&self.id, reason);
        self.tell_owner(notice)
    }

    /// Returns true if the flight has the lease, and nothing is known to have invalidated its result.
    fn can_commit(&self, shard: &Shard, entry: &Record) -> bool {
        shard.flights.get(&self.id.number).is_some_and(|flight| !flight.detached && flight.is_leased())
            && self.engine.tiers.is_record_valid(entry)
            && self.engine.fleet().is_some_and(|fleet| fleet.is_synced(&self.id.key))
    }

    /// Stores the result in Redis if the flight has the lease, and then ends the flight with it.
    fn commit(mut self: Box<Self>, mut entry: Record, storable: bool, verified: PartsStored) {
        self.settled = true;
        let engine = self.engine.clone();
        let may_change_unnoticed = entry.parts.as_ref().is_some_and(|parts| parts.may_change_unnoticed());
        let stays_out = !storable || may_change_unnoticed || verified == PartsStored::Outdated;
        let without_redis = if stays_out { Kept::Nowhere } else { Kept::InMemory };

        let mut shard = engine.table.lock(self.id.shard);
        let is_current = verified != PartsStored::Outdated && self.can_commit(&shard, &entry);
        let leased = shard.flights.get_mut(&self.id.number).filter(|flight| flight.is_leased());
        let (Some(flight), Some(fleet)) = (leased, engine.fleet().cloned()) else {
            return self.finish(&mut shard, entry.into(), without_redis);
        };
        let (Sharing::Stored(variant), token) = (flight.sharing, flight.token) else {
            unreachable!("only stored flights take leases")
        };
        if is_current && storable && verified == PartsStored::Yes {
            (flight.phase, entry.id) = (Phase::Committing, token);
            let is_refresh = flight.is_refresh;
            drop(shard);
            return drop(engine.services.runtime.start(self.store(fleet, variant, entry.into(), is_refresh)));
        }
        let entry = Entry::from(entry);
        if is_current || !storable {
            drop(fleet.release(
                &self.id.key,
                variant,
                token,
                if is_current { Release::Unstored } else { Release::Abandoned },
            ));
            return self.finish(&mut shard, entry, without_redis);
        }
        // The offer goes out before the key's next flight asks, so that it finds the lease free if nobody waits.
        let offered = fleet.offer(&self.id.key, variant, token);
        self.finish(&mut shard, entry.clone(), without_redis);
        drop(shard);
        engine.services.runtime.start(async move { self.share_overtaken(variant, token, &entry, offered.await).await });
    }

    async fn store(mut self: Box<Self>, fleet: Arc<Fleet>, variant: u64, entry: Entry, is_refresh: bool) {
        let generation = self.engine.tiers.generation();
        let (kept, until) = match fleet.commit(&self.id.key, variant, &entry.0, is_refresh).await {
            Ok(Commit::Stored) => {
                self.generation = generation;
                (Kept::InBoth, None)
            }
            Ok(Commit::Refused { until }) => (Kept::Nowhere, until),
            Err(_) => (Kept::InMemory, None),
        };
        self.finish(&mut self.engine.table.lock(self.id.shard), entry.clone(), kept);
        self.share_overtaken(variant, entry.id(), &entry, until).await;
    }

    /// Ends a lease for which others wait. The key had not been invalidated before `until`.
    async fn share_overtaken(&self, variant: u64, token: u64, entry: &Entry, until: Option<u64>) {
        let (Some(fleet), Some(until)) = (self.engine.fleet(), until) else { return };
        let until = match &entry.0.parts {
            None => Some(until),
            Some(parts) => self.heard_until.filter(|_| parts.foreign_tags().is_empty()).map(|heard| heard.min(until)),
        };
        let has_missed_nothing = fleet.generation_if_current(self.engine.services.clock.now()) == Some(self.generation);
        match until.filter(|_| has_missed_nothing && !self.has_old_snapshot) {
            Some(until) => {
                let result = Overtaken { token, until, has_parts: entry.0.parts.is_some() };
                fleet.share_overtaken(&self.id.key, variant, &entry.0, result).await;
            }
            None => fleet.release(&self.id.key, variant, token, Release::Abandoned).await,
        }
    }

    /// Ends the flight with a result.
    fn finish(&self, shard: &mut Shard, entry: Entry, kept: Kept) {
        let (tiers, key) = (&self.engine.tiers, &self.id.key);
        if let Some(flight) = shard.remove(self.id.number) {
            shard.note_entry(key, flight.sharing, self.id.number);
            if let Sharing::Stored(variant) = flight.sharing
                && kept != Kept::Nowhere
                && !flight.detached
                && tiers.is_valid(&entry)
            {
                let provenance = Provenance { generation: self.generation, shared: kept == Kept::InBoth };
                tiers.keep(key, variant, &entry, provenance, entry.0.born);
                // The flight that took over from a late one need keep nobody waiting any longer.
                let successor = shard.current(key, flight.sharing).filter(|_| flight.late);
                if let Some(successor) = successor.and_then(|number| shard.flights.get_mut(&number)) {
                    successor.dismiss(|_, _| Some(Notice::LookAgain));
                    successor.wakeup.notify_one();
                }
            }
            flight.tell_all(|_| Notice::Fetched(entry.clone()));
        }
        self.tell_owner(Notice::Own(entry));
    }

    fn tell_owner(&self, notice: Notice) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.post(notice))
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        if !self.settled {
            self.slots.clear();
            self.engine.hand_over(&self.id, NoResult::Cancelled);
        }
    }
}
