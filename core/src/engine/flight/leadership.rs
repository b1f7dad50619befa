//! The right to fetch one key, and what each way of ending that fetch does to its flight.

use std::sync::Arc;
use std::time::Duration;

use log::Level;
use tokio::time::Instant;

use super::id::{FlightId, Sharing};
use super::mailbox::Election;
use super::state::{Flight, Phase};
use super::table::Shard;
use super::{Notice, Recipient, Slot, Verification};
use crate::engine::Engine;
use crate::entry::{Entry, Record, Value, Windows};
use crate::error::Error;
use crate::fleet::{PartsStored, Release};
use crate::limits;
use crate::tiers::Provenance;
use crate::time::Time;
use crate::validity::Parts;
use crate::validity::Stamp;
use crate::validity::Tags;

/// Dropping it hands the flight to its newest waiter. Never drop it under a lock of the table.
pub(crate) struct Leadership {
    engine: Arc<Engine>,
    pub id: FlightId,
    /// Who is told the outcome; nobody for a refresh in the background.
    pub owner: Option<Recipient>,
    pub slot: Option<Slot>,
    pub previous: Option<Entry>,
    pub deadline: Instant,
    stamp: Stamp,
    generation: u64,
    settled: bool,
}

/// A fetcher's result, and how it is to be kept.
pub(crate) struct Fetched {
    pub value: Value,
    /// When the fetch ended, by the clock of entries and by that of deadlines.
    pub ended: (Time, Instant),
    pub life: Duration,
    pub windows: Windows,
    pub fetch_time: Duration,
    pub tags: Tags,
    pub parts: Option<Arc<Parts>>,
    /// The ledger's stamp when the fetcher's snapshot began, if that was before the fetch.
    pub snapshot: Option<Stamp>,
    pub verification: Option<Arc<Verification>>,
    pub private: bool,
    /// It rests on data that was invalidated before the fetch began, so no waiter may have it.
    pub outdated: bool,
}

/// Why a fetch ended with nothing for its waiters.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NoResult {
    Cancelled,
    Failed,
    Private,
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
        let Election { id, leader, slot, previous, deadline, stamp, generation } = election;
        let (engine, owner) = (engine.clone(), Some(leader));
        Box::new(Self { engine, id, owner, slot, previous, deadline, stamp, generation, settled: false })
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
        let (engine, (born, ended)) = (self.engine.clone(), fetched.ended);
        let entry = Record {
            id: engine.services.random.id(),
            value: fetched.value,
            born,
            expires: born + fetched.life,
            windows: fetched.windows,
            fetch_time: fetched.fetch_time,
            tags: fetched.tags,
            stamp: fetched.snapshot.unwrap_or(self.stamp),
            parts: fetched.parts,
            pinned: false,
            direct: false,
        };
        let reasons = [
            (fetched.private, NoResult::Private),
            (ended >= self.deadline, NoResult::Failed),
            (fetched.outdated, NoResult::Cancelled),
        ];
        if let Some((_, reason)) = reasons.into_iter().find(|(applies, _)| *applies) {
            self.end(reason, Notice::Own(entry.into()));
            return;
        }
        self.slot = None;
        let fits = limits::check_value(&self.id.key, &entry.value.bytes)
            .inspect_err(|error| {
                engine.services.logs.write(Level::Warn, format!("a fetched value was returned but not stored: {error}"))
            })
            .is_ok();
        let storable = fits && !fetched.life.is_zero();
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

    /// Whether the flight has the lease, and nothing is known to have invalidated its result.
    fn can_commit(&self, shard: &Shard, entry: &Record) -> bool {
        let is_leased = |flight: &Flight| !flight.detached && flight.fetching().is_some_and(|fetching| fetching.leased);
        shard.flights.get(&self.id.number).is_some_and(is_leased)
            && self.engine.tiers.is_record_valid(entry)
            && self.engine.fleet().is_some_and(|fleet| fleet.is_synced(&self.id.key))
    }

    /// Stores the result in Redis if the flight has the lease, and then ends the flight with it.
    fn commit(mut self: Box<Self>, mut entry: Record, storable: bool, verified: PartsStored) {
        self.settled = true;
        let engine = self.engine.clone();
        let is_supervised = !entry.parts.as_ref().is_some_and(|parts| parts.may_change_unnoticed());
        let keep_unshared = (storable && is_supervised && verified != PartsStored::Outdated).then_some(false);

        let mut shard = engine.table.lock(self.id.shard);
        let is_current = verified != PartsStored::Outdated && self.can_commit(&shard, &entry);
        let flight = shard.flights.get_mut(&self.id.number);
        let leased = flight.filter(|flight| flight.fetching().is_some_and(|fetching| fetching.leased));
        let (Some(flight), Some(fleet)) = (leased, engine.fleet().cloned()) else {
            return self.finish(&mut shard, entry.into(), keep_unshared);
        };
        let Sharing::Stored(variant) = flight.sharing else { unreachable!("only stored flights take leases") };
        if !storable || !is_current || verified == PartsStored::Failed {
            let why = if is_current { Release::Unstored } else { Release::Abandoned };
            drop(fleet.release(&self.id.key, variant, flight.token, why));
            return self.finish(&mut shard, entry.into(), keep_unshared);
        }
        (flight.phase, entry.id) = (Phase::Committing, flight.token);
        drop(shard);
        engine.services.runtime.start(async move {
            let generation = self.engine.tiers.generation();
            let keep = match fleet.commit(&self.id.key, variant, &entry).await {
                Ok(true) => {
                    self.generation = generation;
                    Some(true)
                }
                Ok(false) => None,
                Err(_) => Some(false),
            };
            self.finish(&mut self.engine.table.lock(self.id.shard), entry.into(), keep);
        });
    }

    /// Gives the error to the flight's waiters too. False if no caller received it.
    pub fn fail(mut self, error: &Error) -> bool {
        self.settled = true;
        let mut shard = self.engine.table.lock(self.id.shard);
        let flight = self.engine.end_fetch(&mut shard, &self.id, NoResult::Failed);
        let told = flight.map_or(0, |flight| flight.tell_all(|_| Notice::Failed(error.clone())));
        self.tell_owner(Notice::Failed(error.clone())) || told > 0
    }

    /// Ends the fetch with nothing for the waiters. False if no caller received the notice.
    pub fn end(mut self, reason: NoResult, notice: Notice) -> bool {
        (self.settled, self.slot) = (true, None);
        self.engine.hand_over(&self.id, reason);
        self.tell_owner(notice)
    }

    /// Ends the flight with a result. `keep` is `None` if it must stay out of memory, and otherwise
    /// tells whether Redis has it.
    fn finish(&self, shard: &mut Shard, entry: Entry, keep: Option<bool>) {
        let tiers = &self.engine.tiers;
        if let Some(flight) = shard.remove(self.id.number) {
            shard.end_backoff(&self.id.key);
            if let (Sharing::Stored(variant), Some(shared)) = (flight.sharing, keep)
                && !flight.detached
                && tiers.is_valid(&entry)
            {
                tiers.keep(
                    &self.id.key,
                    variant,
                    &entry,
                    Provenance { generation: self.generation, shared },
                    entry.0.born,
                );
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
            self.slot = None;
            self.engine.hand_over(&self.id, NoResult::Cancelled);
        }
    }
}

impl Engine {
    /// Ends a fetch that has nothing for its waiters, and finds them another.
    pub(crate) fn hand_over(self: &Arc<Self>, id: &FlightId, reason: NoResult) {
        let mut shard = self.table.lock(id.shard);
        let Some(ended) = self.end_fetch(&mut shard, id, reason).filter(|flight| !flight.waiters.is_empty()) else {
            return;
        };
        if reason == NoResult::Private {
            ended.tell_all(|_| Notice::Private);
            return;
        }
        if reason == NoResult::Failed {
            ended.report_failure();
        }
        if ended.detached {
            ended.tell_all(|_| Notice::LookAgain);
            return;
        }
        // Under a new number, so that the old leader's late result finds no flight.
        let mut next = Flight::new(ended.key, ended.sharing);
        (next.waiters, next.old_entry, next.skip, next.invalidations) =
            (ended.waiters, ended.old_entry, ended.skip, ended.invalidations);
        next.takeover = true;
        let number = shard.insert(next);
        self.drive(shard, FlightId { number, ..id.clone() }, ended.sharing);
    }

    /// Takes a fetching flight out of the table, and gives up its lease.
    fn end_fetch(&self, shard: &mut Shard, id: &FlightId, reason: NoResult) -> Option<Flight> {
        let leased = shard.flights.get(&id.number)?.fetching()?.leased;
        let flight = shard.remove(id.number)?;
        if let (true, Some(fleet), Sharing::Stored(variant)) = (leased, self.fleet(), flight.sharing) {
            let why = match reason {
                NoResult::Cancelled => Release::Abandoned,
                NoResult::Failed => Release::Failed,
                NoResult::Private => Release::Private,
            };
            drop(fleet.release(&id.key, variant, flight.token, why));
        }
        if reason == NoResult::Failed && flight.skip.is_some() && !flight.detached {
            shard.back_off(&id.key, self.services.clock.now(), self.services.random.draw());
        }
        Some(flight)
    }
}
