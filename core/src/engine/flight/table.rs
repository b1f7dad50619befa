//! The flight table. A key's lock here also orders the changes to that key in the memory tier.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::backoff::Backoffs;
use super::id::Sharing;
use super::state::{Flight, Phase};
use crate::host::interleaved::{Mutex, MutexGuard, lock};

const SHARDS: usize = 64;
/// However often a key is invalidated, only so many of its fetches run at once.
const FETCHES_AT_ONCE: usize = 2;

pub(crate) struct Table(Box<[Mutex<Shard>]>);

impl Table {
    pub fn new() -> Self {
        Self((0..SHARDS).map(|_| Mutex::default()).collect())
    }

    pub fn shard_of(key: &str) -> usize {
        FixedState::with_seed(1).hash_one(key) as usize % SHARDS
    }

    pub fn lock(&self, shard: usize) -> MutexGuard<'_, Shard> {
        lock(&self.0[shard])
    }

    pub fn lock_key(&self, key: &str) -> MutexGuard<'_, Shard> {
        self.lock(Self::shard_of(key))
    }

    pub fn each_shard(&self) -> impl Iterator<Item = MutexGuard<'_, Shard>> {
        self.0.iter().map(lock)
    }
}

#[derive(Default)]
pub(crate) struct Shard {
    pub flights: HashMap<u64, Flight>,
    /// The numbers of each key's flights, private ones aside.
    by_key: HashMap<Arc<str>, SmallVec<[u64; 2]>>,
    pub backoffs: Backoffs,
    /// For each key that is being set in Redis: how many sets are under way, and its invalidations so far.
    sets: HashMap<Arc<str>, (u32, u64)>,
    numbers: u64,
}

impl Shard {
    /// Returns a number for a flight or a waiter. Later ones are higher.
    pub fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn insert(&mut self, flight: Flight) -> u64 {
        let number = self.next_number();
        if flight.sharing != Sharing::Private {
            self.by_key.entry(flight.key.clone()).or_default().push(number);
        }
        self.flights.insert(number, flight);
        number
    }

    /// Removes only this flight, whatever has become of its key since.
    pub fn remove(&mut self, number: u64) -> Option<Flight> {
        let flight = self.flights.remove(&number)?;
        flight.wakeup.notify_one();
        if let Some((key, mut numbers)) = self.by_key.remove_entry(&flight.key) {
            numbers.retain(|other| *other != number);
            if !numbers.is_empty() {
                self.by_key.insert(key, numbers);
            }
        }
        if flight.detached || flight.late {
            self.wake_queued(&flight.key);
        }
        if self.flights.is_empty() && self.flights.capacity() > 64 {
            (self.flights, self.by_key) = Default::default();
        }
        Some(flight)
    }

    /// Wakes the key's flight that may be waiting for an earlier fetch to end.
    pub fn wake_queued(&self, key: &str) {
        let queued = self.of_key(key).filter(|(_, flight)| matches!(flight.phase, Phase::Queued));
        queued.for_each(|(_, flight)| flight.wakeup.notify_one());
    }

    /// Notes that the key has a new entry, so that no late fetch from before flight `number` replaces it.
    pub fn note_entry(&mut self, key: &str, sharing: Sharing, number: u64) {
        self.backoffs.reset(key);
        for earlier in self.by_key.get(key).into_iter().flatten().filter(|other| **other < number) {
            self.flights
                .entry(*earlier)
                .and_modify(|flight| flight.detached |= flight.late && flight.sharing == sharing);
        }
    }

    pub fn of_key(&self, key: &str) -> impl Iterator<Item = (u64, &Flight)> {
        self.by_key.get(key).into_iter().flatten().map(|number| (*number, &self.flights[number]))
    }

    /// Returns the flight that a new caller would join.
    pub fn current(&self, key: &str, sharing: Sharing) -> Option<u64> {
        self.of_key(key)
            .find(|(_, flight)| flight.sharing == sharing && !flight.detached && !flight.late)
            .map(|(number, _)| number)
    }

    /// Returns the detached fetches that a new one has to wait for. There are none below the bound.
    pub fn fetches_to_wait_for(&self, key: &str, sharing: Sharing) -> Vec<u64> {
        let is_running = |flight: &Flight| {
            flight.sharing == sharing && flight.detached && !flight.late && flight.fetching().is_some()
        };
        let running = || self.of_key(key).filter(|(_, flight)| is_running(flight)).map(|(number, _)| number);
        if running().count() < FETCHES_AT_ONCE { Vec::new() } else { running().collect() }
    }

    pub fn invalidate(&mut self, key: &str) {
        for number in self.by_key.get(key).into_iter().flatten() {
            self.flights.entry(*number).and_modify(Flight::invalidate);
        }
        if let Some((_, invalidations)) = self.sets.get_mut(key) {
            *invalidations += 1;
        }
        self.backoffs.reset(key);
    }

    /// Returns a number that `end_set` returns too, unless the key is invalidated in between.
    pub fn begin_set(&mut self, key: &Arc<str>) -> u64 {
        let (under_way, invalidations) = self.sets.entry(key.clone()).or_default();
        *under_way += 1;
        *invalidations
    }

    pub fn end_set(&mut self, key: &str) -> u64 {
        let (under_way, invalidations) = self.sets.get_mut(key).expect("the set has begun");
        let invalidations = *invalidations;
        *under_way -= 1;
        if *under_way == 0 {
            self.sets.remove(key);
        }
        if self.sets.is_empty() && self.sets.capacity() > 64 {
            self.sets = HashMap::default();
        }
        invalidations
    }
}
