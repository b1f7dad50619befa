//! Takes a flight from its first caller to its leader: asks Redis, waits for other processes, gets
//! a slot, and elects the caller that fetches. It runs apart from all callers, so that none of them
//! can leave a lease behind by being cancelled.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::id::{FlightId, Sharing};
use super::mailbox::Election;
use super::state::{Fetching, Flight, Phase};
use super::table::Shard;
use super::{Notice, Slot, SlotShare};
use crate::engine::Engine;
use crate::entry::Entry;
use crate::fleet::{LeaseReply, LeaseRequest, Release};
use crate::host::interleaved::MutexGuard;
use crate::tiers::{InMemory, Provenance};

/// Asking exactly when a lease lapses would be too early, by the rounding of two clocks.
const LAPSE_MARGIN: Duration = Duration::from_millis(2);

impl Engine {
    /// Starts a new flight's driver, which becomes a task only if it has something to wait for.
    pub(crate) fn drive(self: &Arc<Self>, mut shard: MutexGuard<'_, Shard>, id: FlightId, sharing: Sharing) {
        let variant =
            if let (Sharing::Stored(variant), Some(_)) = (sharing, self.fleet()) { Some(variant) } else { None };
        let mut driver = Driver { engine: self.clone(), id, variant, slot: None, queue_deadline: None, listed: None };
        let next = if variant.is_some() { Next::Ask } else { driver.decide(&mut shard, None) };
        drop(shard);
        if !matches!(next, Next::End) {
            self.services.runtime.start(driver.run(next));
        }
    }
}

struct Driver {
    engine: Arc<Engine>,
    id: FlightId,
    /// `None` if the flight does without Redis.
    variant: Option<u64>,
    slot: Option<Slot>,
    queue_deadline: Option<Instant>,
    /// The token under which Redis may list the flight, as a waiter or a lease.
    listed: Option<u64>,
}

/// What Redis said, and what had happened to the key when it was asked.
struct Asked {
    answer: Option<LeaseReply>,
    invalidations: u32,
    generation: u64,
}

enum Next {
    End,
    Ask,
    Sleep(Arc<Notify>, Option<Duration>),
    Queue(Arc<Notify>, Arc<SlotShare>),
}

impl Driver {
    async fn run(mut self, mut next: Next) {
        let engine = self.engine.clone();
        loop {
            match next {
                Next::End => break,
                Next::Ask => {}
                Next::Sleep(wakeup, None) => wakeup.notified().await,
                Next::Sleep(wakeup, Some(lapse)) => tokio::select! {
                    biased;
                    () = wakeup.notified() => {}
                    () = engine.services.runtime.sleep(lapse + LAPSE_MARGIN) => {}
                },
                Next::Queue(wakeup, share) => self.queue(&wakeup, &share).await,
            }
            let asked = self.ask().await;
            next = self.decide(&mut engine.table.lock(self.id.shard), asked);
        }
        if let (Some(fleet), Some(variant), Some(token)) = (engine.fleet(), self.variant, self.listed) {
            drop(fleet.release(&self.id.key, variant, token, Release::Abandoned));
        }
    }

    /// `None` if Redis was not to be asked.
    async fn ask(&mut self) -> Option<Asked> {
        let engine = &self.engine;
        let (fleet, variant) = (engine.fleet()?, self.variant?);
        fleet.prepare().await;
        let generation = engine.tiers.generation();
        let (lease_request, skip, invalidations) = {
            let mut shard = engine.table.lock(self.id.shard);
            let flight = shard.flights.get_mut(&self.id.number).filter(|flight| !flight.leaseless)?;
            if flight.token == 0 {
                flight.token = engine.services.random.id();
            }
            // A hit needs no slot, so none is taken before Redis has said that there is no entry.
            self.slot = self.slot.take().or_else(|| callers_slot(engine, flight));
            let tags = flight.candidates().next().map(|(_, waiter)| waiter.tags.clone());
            let may_lead = tags.is_some() && (engine.slots.is_none() || self.slot.is_some());
            (
                LeaseRequest { token: flight.token, may_lead, tags: tags.unwrap_or_default() },
                flight.skip,
                flight.invalidations,
            )
        };
        let answer = match fleet.is_synced(&self.id.key) {
            true => fleet.acquire(&self.id.key, variant, skip, &lease_request).await.ok(),
            false => None,
        };
        match answer {
            Some(LeaseReply::Leased { .. } | LeaseReply::Wait { .. }) => self.listed = Some(lease_request.token),
            Some(LeaseReply::Found(_)) => self.listed = None,
            _ => {}
        }
        Some(Asked { answer, invalidations, generation })
    }

    fn decide(&mut self, shard: &mut Shard, asked: Option<Asked>) -> Next {
        let Some(flight) = shard.flights.get_mut(&self.id.number) else { return Next::End };
        let (mut leased, mut lease_is_free) = (false, false);
        if let (Some(asked), Some(variant)) = (asked, self.variant) {
            if let Some(entry) = self.found(flight, variant, &asked) {
                return self.deliver(shard, entry, &asked);
            }
            match asked.answer {
                Some(LeaseReply::Wait { skipped, lapse }) => {
                    flight.old_entry.take_if(|_| !skipped);
                    (flight.phase, self.slot, self.queue_deadline) = (Phase::Waiting, None, None);
                    flight.block(|_| false);
                    return Next::Sleep(flight.wakeup.bell(), Some(lapse));
                }
                Some(LeaseReply::Leased { skipped }) => {
                    flight.old_entry.take_if(|_| !skipped);
                    leased = true;
                }
                Some(LeaseReply::Vacant) => lease_is_free = true,
                _ => {}
            }
        }
        if flight.candidates().next().is_none() {
            flight.tell_all(|_| Notice::LookAgain);
            shard.remove(self.id.number);
            return Next::End;
        }
        // With a lease, Redis has counted the key's running fetches.
        if !leased && let Some(wait) = self.wait_for_turn(shard, lease_is_free).or_else(|| self.wait_for_slot(shard)) {
            return wait;
        }
        if lease_is_free {
            return Next::Ask;
        }
        // The candidate may have begun another fetch this very moment.
        if self.elect(shard, leased).is_some() { Next::End } else { Next::Ask }
    }

    /// The entry that answers the flight, if there is one. Brings the memory tier in line with Redis.
    fn found(&self, flight: &mut Flight, variant: u64, asked: &Asked) -> Option<Entry> {
        let (tiers, key, now) = (&self.engine.tiers, &self.id.key, self.engine.services.clock.now());
        if let Some(LeaseReply::Found(entry)) = &asked.answer {
            if asked.invalidations == flight.invalidations {
                tiers.keep(key, variant, entry, Provenance { generation: asked.generation, shared: true }, now);
            }
            return Some(entry.clone());
        }
        if !std::mem::take(&mut flight.verifying) {
            return None;
        }
        let (InMemory::Unverified(unverified) | InMemory::Trusted(unverified, _)) =
            tiers.reread_memory(key, variant, now)
        else {
            return None;
        };
        let stands = match asked.answer {
            None => true,
            // Redis could not have it, so its absence there says nothing.
            Some(LeaseReply::Unwritable) => !unverified.shared && unverified.generation == asked.generation,
            Some(_) => false,
        };
        if !stands {
            tiers.memory.remove(key);
        }
        Some(unverified.entry).filter(|entry| stands && Some(entry.id()) != flight.skip)
    }

    fn deliver(&self, shard: &mut Shard, entry: Entry, asked: &Asked) -> Next {
        if let Some(flight) = shard.remove(self.id.number) {
            shard.end_backoff(&self.id.key);
            let key_version = (asked.invalidations == flight.invalidations)
                .then(|| self.engine.tiers.memory.revisions.key_version(&self.id.key));
            // Whoever came after an invalidation must not get what was read before it.
            flight.tell_all(|waiter| match waiter.invalidations <= asked.invalidations {
                true => Notice::Found(entry.clone(), key_version),
                false => Notice::LookAgain,
            });
        }
        Next::End
    }

    fn wait_for_turn(&mut self, shard: &mut Shard, lease_is_free: bool) -> Option<Next> {
        let earlier = shard.fetches_to_wait_for(&self.id.key, shard.flights.get(&self.id.number)?.sharing);
        if earlier.is_empty() || lease_is_free {
            return None;
        }
        earlier
            .into_iter()
            .for_each(|number| self.engine.ensure_supervised(shard, &FlightId { number, ..self.id.clone() }));
        let flight = shard.flights.get_mut(&self.id.number)?;
        (flight.phase, self.slot) = (Phase::Queued, None);
        flight.block(|_| false);
        Some(Next::Sleep(flight.wakeup.bell(), None))
    }

    fn wait_for_slot(&mut self, shard: &mut Shard) -> Option<Next> {
        let slots = self.engine.slots.as_ref()?;
        let flight = shard.flights.get_mut(&self.id.number)?;
        let share = flight.waiters.iter().min_by_key(|waiter| waiter.refreshing)?.share.clone()?;
        self.slot = self.slot.take().or_else(|| callers_slot(&self.engine, flight)).or_else(|| slots.try_take(&share));
        if self.slot.is_some() {
            return None;
        }
        if Instant::now() >= *self.queue_deadline.get_or_insert_with(|| Instant::now() + slots.queue_timeout) {
            let error = slots.overloaded();
            shard.remove(self.id.number)?.tell_all(|_| Notice::Failed(error.clone()));
            return Some(Next::End);
        }
        flight.phase = Phase::Queued;
        // The call that queues is not waiting for another's fetch; a refresher never queues.
        flight.block(|waiter| !waiter.refreshing && waiter.share.as_ref().is_some_and(|own| Arc::ptr_eq(own, &share)));
        Some(Next::Queue(flight.wakeup.bell(), share))
    }

    async fn queue(&mut self, wakeup: &Notify, share: &SlotShare) {
        let (Some(slots), Some(deadline)) = (&self.engine.slots, self.queue_deadline) else { return };
        tokio::select! {
            biased;
            slot = slots.take(share) => self.slot = slot,
            () = wakeup.notified() => {}
            () = self.engine.services.runtime.sleep_until(deadline) => {}
        }
    }

    fn elect(&mut self, shard: &mut Shard, leased: bool) -> Option<()> {
        let (engine, id) = (&self.engine, &self.id);
        let flight = shard.flights.get_mut(&id.number)?;
        let leader = flight.elect()?;
        if let (Some(share), Some(slot)) = (&leader.share, &self.slot) {
            share.lend(slot);
        }
        let (stamp, deadline) = (engine.tiers.ledger.stamp(), Instant::now() + leader.timeout);
        let generation = engine.tiers.generation();
        flight.phase = Phase::Fetching(Fetching {
            generation,
            thread: leader.thread,
            deadline,
            leased,
            supervised: false,
            tags: leader.tags,
            stamp,
        });
        flight.block(|_| false);
        let election = Election {
            id: id.clone(),
            leader: leader.recipient.clone(),
            slot: self.slot.take(),
            previous: flight.old_entry.clone().filter(|old_entry| engine.tiers.is_valid(old_entry)),
            stamp,
            generation,
            deadline,
        };
        if leased || !flight.waiters.is_empty() {
            engine.ensure_supervised(shard, id);
        }
        self.listed.take_if(|_| leased);
        leader.recipient.post(Notice::Lead(Box::new(election)));
        Some(())
    }
}

/// A slot that one of the flight's callers holds already, as a batch or inside another fetcher.
fn callers_slot(engine: &Engine, flight: &Flight) -> Option<Slot> {
    engine.slots.as_ref()?;
    flight.waiters.iter().find_map(|waiter| waiter.share.as_ref()?.current())
}
