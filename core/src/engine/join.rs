//! A caller that memory could not satisfy joins the key's flight, or starts one.

use std::sync::Arc;

use tokio::time::Instant;

use super::flight::{Flight, FlightId, Lane, Phase};
use super::table::{Shard, Table};
use super::{Engine, Seat};
use crate::entry::Entry;
use crate::fleet::Fleet;
use crate::memory::Mark;

/// What a caller knows about the key when it comes.
pub(crate) struct Wish<'a> {
    pub key: &'a Arc<str>,
    pub lane: Lane,
    /// From before the caller looked in memory.
    pub mark: Mark,
    /// The current entry, which is too old for the caller or due for a refresh.
    pub held: Option<&'a Entry>,
    /// The id of an entry that the caller does not want from Redis.
    pub skip: Option<u64>,
    pub verifying: bool,
    /// Whether the caller can serve an entry that the flight is replacing.
    pub accepts: &'a dyn Fn(&Entry) -> bool,
}

pub(crate) enum Joined {
    /// `blocked` if it waits for somebody else already; if not, a notice will say when it does.
    Seated { place: Place, blocked: bool },
    /// A refresh is under way, or must wait: serve this.
    Serve(Entry),
    /// The key changed since the caller looked.
    LookAgain,
    /// The caller would block the very thread that the fetch needs.
    FetchPrivately,
}

/// A seat, for its caller to give up.
pub(crate) struct Place {
    key: Arc<str>,
    shard: usize,
    flight: u64,
    seat: u64,
}

impl Engine {
    pub fn join(self: &Arc<Self>, wish: Wish<'_>, seat: Seat) -> Joined {
        let Wish { key, lane, .. } = wish;
        let index = Table::shard_of(key);
        let mut shard = self.table.lock(index);
        let current = self.joinable(&mut shard, key, lane);
        if matches!(lane, Lane::Stored(_)) && !self.tiers.memory.words.is_unchanged(wish.mark) {
            return Joined::LookAgain;
        }
        let id = |number| FlightId { key: key.clone(), shard: index, number };
        if let Some(number) = current {
            self.watch(&mut shard, &id(number));
        }
        if let Some(held) = wish.held.filter(|_| seat.refreshing)
            && (current.is_some() || shard.is_backing_off(key, self.services.clock.now()))
        {
            return Joined::Serve(held.clone());
        }
        let replaced = current.and_then(|number| shard.flights[&number].held.as_ref());
        if let Some(entry) = replaced.filter(|entry| (wish.accepts)(entry) && self.tiers.is_valid(entry)) {
            return Joined::Serve(entry.clone());
        }
        if seat.blocking {
            let needs_our_thread =
                |number| shard.flights[&number].fetching().is_some_and(|fetching| fetching.thread == seat.thread);
            if shard.in_the_way(key, lane).into_iter().chain(current).any(needs_our_thread) {
                return Joined::FetchPrivately;
            }
        }

        let seat_number = shard.next_number();
        let place = |flight| Place { key: key.clone(), shard: index, flight, seat: seat_number };
        if let Some((number, flight)) = current.and_then(|number| Some((number, shard.flights.get_mut(&number)?))) {
            return Joined::Seated { place: place(number), blocked: flight.seat(seat_number, seat) };
        }
        let mut flight = Flight::new(key.clone(), lane);
        (flight.held, flight.skip, flight.verifying) = (wish.held.cloned(), wish.skip, wish.verifying);
        flight.seat(seat_number, seat);
        let number = shard.insert(flight);
        self.drive(shard, id(number), lane);
        Joined::Seated { place: place(number), blocked: false }
    }

    pub fn leave(&self, place: &Place) {
        let mut shard = self.table.lock(place.shard);
        // After a takeover the seat is in the key's next flight.
        let holds_seat = |flight: &Flight| flight.seats.get(place.seat).is_some();
        let number =
            shard.of_key(&place.key).find(|(_, flight)| holds_seat(flight)).map_or(place.flight, |(number, _)| number);
        if let Some(flight) = shard.flights.get_mut(&number) {
            flight.seats.remove(place.seat);
            if flight.seats.is_empty() && matches!(flight.phase, Phase::Queued) {
                flight.poke.notify_one();
            }
        }
    }

    /// Drops an entry that a binding could not decode.
    pub fn reject(&self, key: &str, variant: u64, id: u64) {
        self.services.counters.damaged_entries.add(1);
        let _shard = self.table.lock_key(key);
        if self.tiers.memory.get(key, variant).is_some_and(|resident| resident.entry.id() == id) {
            self.tiers.memory.remove(key);
        }
    }

    /// The key's current flight, unless it may have been invalidated since its fetch began, or its
    /// deadline passed while nobody else was there to notice.
    fn joinable(&self, shard: &mut Shard, key: &str, lane: Lane) -> Option<u64> {
        let number = shard.current(key, lane)?;
        let flight = shard.flights.get_mut(&number)?;
        let Some(fetching) = flight.fetching() else { return Some(number) };
        if !fetching.watched && Instant::now() >= fetching.deadline {
            shard.remove(number);
            return None;
        }
        let ledger = &self.tiers.ledger;
        let tags_invalidated =
            fetching.stamp.version != ledger.version() && !ledger.is_valid(&fetching.tags, fetching.stamp);
        // With a lease, its renewal would tell of an invalidation that the bus missed.
        let may_have_missed = |fleet: &Arc<Fleet>| {
            !fetching.leased && fetching.generation != fleet.trust.generation() && fleet.can_ask(key)
        };
        if tags_invalidated || self.fleet().is_some_and(may_have_missed) {
            flight.invalidate();
            return None;
        }
        Some(number)
    }
}
