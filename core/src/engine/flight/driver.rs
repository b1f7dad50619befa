//! Takes a flight from its first caller to its leader: asks Redis, waits for other processes, gets
//! slots, and elects the caller that fetches. It runs apart from all callers, so that none of them
//! can leave a lease behind by being cancelled.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::driver_state::{Driver, Next};
use super::id::{FlightId, Sharing};
use super::mailbox::{Election, Notice};
use super::remote::{RemoteFetch, TimedRequest};
use super::state::{Fetching, Flight, Phase};
use super::table::Shard;
use super::waiters::{Baseline, Waiter};
use crate::engine::Engine;
use crate::entry::Entry;
use crate::fleet::{Fleet, LeaseReply, LeaseRequest, Readiness, Release};
use crate::host::interleaved::MutexGuard;
use crate::tiers::{InMemory, Provenance};

/// Asking exactly when a lease lapses would be too early, by the rounding of two clocks.
const LAPSE_MARGIN: Duration = Duration::from_millis(2);

impl Engine {
    /// Starts a new flight's driver, which becomes a task only if it has something to wait for.
    pub(super) fn drive(self: &Arc<Self>, mut shard: MutexGuard<'_, Shard>, id: FlightId, sharing: Sharing) {
        let mut driver = Driver::new(self, id, sharing);
        let next = if driver.variant.is_some() { Next::Ask } else { driver.decide(&mut shard, None) };
        drop(shard);
        if !matches!(next, Next::End) {
            self.services.runtime.start(driver.run(next));
        }
    }
}

/// What Redis said, and the flight's state when it was asked.
struct Asked {
    /// This is `None` if Redis did not answer.
    reply: Option<LeaseReply>,
    request: TimedRequest,
    readiness: Readiness,
    heard_until: Option<u64>,
}

impl Driver {
    async fn run(mut self, mut next: Next) {
        let engine = self.engine.clone();
        loop {
            match next {
                Next::End => break,
                Next::Ask => {}
                // The waits are boxed, so that the task of a plain Redis hit stays small.
                Next::WaitForLease(wakeup) => Box::pin(self.wait_for_lease(&wakeup)).await,
                Next::WaitForTurn(wakeup) => wakeup.notified().await,
                Next::Queue(queueing) => Box::pin(self.queue(queueing)).await,
            }
            let asked = self.ask().await;
            next = self.decide(&mut engine.table.lock(self.id.shard), asked);
        }
        self.unlist(Release::Abandoned);
    }

    /// Sleeps until there is news, or the lease lapses. Then it hands out the overtaken results that have come.
    async fn wait_for_lease(&mut self, wakeup: &Notify) {
        while let Some(lapses) = self.with_remote(|remote| remote.lapses + LAPSE_MARGIN)
            && Instant::now() < lapses
        {
            tokio::select! {
                biased;
                () = wakeup.notified() => break,
                () = self.engine.services.runtime.sleep_until(lapses) => {}
            }
        }
        let (Some(fleet), Some(variant)) = (self.engine.fleet(), self.variant) else { return };
        while let Some(result) = self.with_remote(|remote| remote.overtaken.pop()).flatten() {
            let answers_any = |flight: &mut Flight| {
                let remote = flight.remote.as_ref()?;
                flight.waiters.iter().find(|(number, waiter)| remote.may_answer(**number, waiter, &result)).map(drop)
            };
            if self.with_flight(answers_any).flatten().is_none() {
                continue;
            }
            let Some(entry) = fleet.read_overtaken(&self.id.key, variant, result.token).await else { continue };
            let mut shard = self.engine.table.lock(self.id.shard);
            let Some(flight) = shard.flights.get_mut(&self.id.number) else { return };
            let Some(remote) = flight.remote.take() else { return };
            let tiers = &self.engine.tiers;
            let tags_were_valid = |waiter: &Waiter| {
                let Some(Baseline { generation, ledger_version }) = waiter.baseline else { return false };
                generation == tiers.generation()
                    && tiers.ledger.was_valid_at(&entry.0.tags.union(&waiter.tags), entry.0.stamp, ledger_version)
            };
            flight.dismiss(|number, waiter| {
                let is_answered = remote.may_answer(number, waiter, &result) && tags_were_valid(waiter);
                is_answered.then(|| Notice::Overtaken(entry.clone(), result.has_parts))
            });
            flight.remote = Some(remote);
            if flight.waiters.is_empty() {
                shard.remove(self.id.number);
            }
        }
    }

    /// Returns `None` if Redis was not to be asked.
    async fn ask(&mut self) -> Option<Asked> {
        let engine = self.engine.clone();
        let (fleet, variant) = (engine.fleet()?, self.variant?);
        fleet.prepare().await;
        let generation = engine.tiers.generation();
        let (lease_request, request, verifying) = {
            let mut shard = engine.table.lock(self.id.shard);
            let flight = shard.flights.get_mut(&self.id.number).filter(|flight| !flight.leaseless)?;
            let (last_waiter, invalidations) = (flight.last_waiter(), flight.invalidations);
            (
                self.lease_request(flight),
                TimedRequest { last_waiter, invalidations, generation, time: 0 },
                flight.verifying,
            )
        };
        let mut asked = Asked { reply: None, request, readiness: lease_request.readiness, heard_until: None };
        if !fleet.is_synced(&self.id.key) {
            return Some(asked);
        }
        let confirmed = match verifying || fleet.restart().is_some() {
            true => Box::pin(engine.revalidate(&self.id.key, variant, lease_request.skip)).await,
            false => None,
        };
        asked.reply = match confirmed {
            Some(entry) => Some(LeaseReply::Found(entry)),
            None => fleet.acquire(&self.id.key, variant, &lease_request).await.ok(),
        };
        match &asked.reply {
            Some(LeaseReply::Found(entry)) => {
                // A commit has dropped the flight's place among the waiters, but not a lease of its own.
                self.listed.take_if(|_| !self.has_lease);
                self.look_up_waiters_tags(fleet, entry).await;
            }
            Some(LeaseReply::Leased { now, has_waiters, .. }) => {
                (self.listed, self.has_lease) = (Some(lease_request.token), true);
                if engine.tiers.ledger.replica_lag.is_some()
                    && !Box::pin(fleet.wait_for_bus(&[&self.id.key], generation)).await
                {
                    // The key may have been invalidated just now, unheard.
                    engine.tiers.ledger.note_lag(Some(&self.id.key));
                }
                // Should a part be invalidated during the fetch, the result can then still answer those who wait now.
                let may_have_parts =
                    *has_waiters && engine.tiers.dependents.is_used() && asked.readiness != Readiness::NeedsSlot;
                if may_have_parts
                    && fleet.bus.is_alive(engine.services.clock.now())
                    && Box::pin(fleet.wait_for_whole_bus(generation)).await
                {
                    asked.heard_until = Some(*now);
                }
            }
            Some(LeaseReply::Wait { is_listed, .. }) => {
                (self.listed, self.has_lease) = (is_listed.then_some(lease_request.token), false);
            }
            _ => {}
        }
        Some(asked)
    }

    fn lease_request(&mut self, flight: &mut Flight) -> LeaseRequest {
        if flight.token == 0 {
            flight.token = self.engine.services.random.id();
        }
        self.has_lease |= std::mem::take(&mut flight.is_heir);
        let voids_lease = std::mem::take(&mut flight.voids_lease);
        let (expected, leader) = (std::mem::take(&mut flight.expected), flight.next_leader());
        let leader = leader.map(|(_, leader)| leader);
        let newest = flight.waiters.last_key_value().zip(flight.remote.as_ref());
        let fleet_limit = leader.and_then(|leader| leader.shares.iter().find(|share| share.limit.is_in_redis()));
        LeaseRequest {
            token: flight.token,
            skip: flight.skip,
            readiness: self.readiness(leader),
            tags: leader.map(|leader| leader.tags.clone()).unwrap_or_default(),
            asked_at: newest.and_then(|((_, waiter), remote)| remote.asked_at(waiter)),
            voids_lease,
            most_late: fleet_limit.map_or(u32::MAX.into(), |share| share.limit.most_late()),
            expected,
        }
    }

    /// A reader's tags count too, so for an entry from before this process started they must be looked up.
    async fn look_up_waiters_tags(&self, fleet: &Fleet, entry: &Entry) {
        if self.engine.tiers.ledger.predates_mirror(entry.0.stamp) {
            let all = |flight: &mut Flight| flight.waiters.values().flat_map(|it| it.tags.hashes()).copied().collect();
            let mut tags: Vec<u64> = self.with_flight(all).unwrap_or_default();
            tags.sort_unstable();
            tags.dedup();
            let _ = fleet.look_up(&tags, entry.0.stamp).await;
        }
    }

    fn decide(&mut self, shard: &mut Shard, asked: Option<Asked>) -> Next {
        let must_wait = matches!(asked, Some(Asked { reply: Some(LeaseReply::Wait { .. }), .. }));
        let is_failing = must_wait && shard.backoffs.is_failing(&self.id.key, self.engine.services.clock.now());
        let Some(flight) = shard.flights.get_mut(&self.id.number) else { return Next::End };
        let (mut leased, mut must_ask_again, mut heard_until) = (false, false, None);
        if let (Some(asked), Some(variant)) = (asked, self.variant) {
            if let Some(entry) = self.found(flight, variant, &asked) {
                return self.deliver(shard, entry, &asked);
            }
            match asked.reply {
                Some(LeaseReply::Wait { skipped, now, lapse, awaited, .. }) => {
                    flight.old_entry.take_if(|_| !skipped);
                    if is_failing {
                        flight.offer_fallback();
                    }
                    return self.wait(flight, TimedRequest { time: now, ..asked.request }, lapse, awaited);
                }
                Some(LeaseReply::Leased { skipped, .. }) => {
                    flight.old_entry.take_if(|_| !skipped);
                    (leased, heard_until) = (true, asked.heard_until);
                    must_ask_again = asked.readiness == Readiness::NeedsSlot;
                }
                Some(LeaseReply::Vacant) => must_ask_again = true,
                _ => {}
            }
        }
        if flight.next_leader().is_none() {
            flight.tell_all(|_| Notice::LookAgain);
            shard.remove(self.id.number);
            return Next::End;
        }
        // If Redis has answered, it has counted the key's running fetches.
        if let Some(wait) = self.wait_for_turn(shard, leased || must_ask_again) {
            return wait;
        }
        match self.take_slots(shard, must_ask_again && !leased) {
            Err(wait) => wait,
            Ok(_) if must_ask_again => Next::Ask,
            Ok(leader) => self.elect(shard, leader, leased, heard_until),
        }
    }

    fn wait(&mut self, flight: &mut Flight, request: TimedRequest, lapse: Duration, awaited: u64) -> Next {
        self.stop_queueing();
        flight.phase = Phase::Waiting;
        flight.block(|_| false);
        if awaited != 0 && flight.last_waiter() > request.last_waiter {
            // The void lease's result may be too old for those who came meanwhile.
            flight.wakeup.notify_one();
        }
        let remote = flight.remote.get_or_insert_with(|| Box::new(RemoteFetch::new()));
        (remote.lapses, remote.awaited) = (Instant::now() + lapse, awaited);
        remote.note_request(request);
        Next::WaitForLease(flight.wakeup.clone())
    }

    /// Returns the entry that answers the flight, if there is one. Brings the memory tier in line with Redis.
    fn found(&self, flight: &mut Flight, variant: u64, asked: &Asked) -> Option<Entry> {
        let (tiers, key, now) = (&self.engine.tiers, &self.id.key, self.engine.services.clock.now());
        let TimedRequest { invalidations, generation, .. } = asked.request;
        if let Some(LeaseReply::Found(entry)) = &asked.reply {
            if invalidations == flight.invalidations {
                tiers.keep(key, variant, entry, Provenance { generation, shared: true }, now);
            }
            return Some(entry.clone());
        }
        if !std::mem::take(&mut flight.verifying) {
            return None;
        }
        let (InMemory::Unverified(resident) | InMemory::Trusted(resident, _)) = tiers.reread_memory(key, variant, now)
        else {
            return None;
        };
        let stands = match asked.reply {
            None => true,
            // Redis could not have it, so its absence there says nothing.
            Some(LeaseReply::Unwritable) => !resident.shared && resident.generation == generation,
            Some(_) => false,
        };
        if !stands {
            tiers.memory.remove(key);
        }
        Some(resident.entry).filter(|entry| stands && Some(entry.id()) != flight.skip)
    }

    fn deliver(&self, shard: &mut Shard, entry: Entry, asked: &Asked) -> Next {
        let Some(flight) = shard.remove(self.id.number) else { return Next::End };
        if self.engine.services.clock.now() < entry.0.expires && entry.0.refresh_at.is_none() {
            shard.note_entry(&self.id.key, flight.sharing, self.id.number);
        }
        let invalidations = asked.request.invalidations;
        let key_version = (invalidations == flight.invalidations)
            .then(|| self.engine.tiers.memory.revisions.key_version(&self.id.key));
        // Whoever came after an invalidation must not get what was read before it.
        flight.tell_all(|waiter| match waiter.invalidations <= invalidations {
            true => Notice::Found(entry.clone(), key_version),
            false => Notice::LookAgain,
        });
        Next::End
    }

    fn elect(&mut self, shard: &mut Shard, leader: u64, leased: bool, heard_until: Option<u64>) -> Next {
        let (engine, id) = (&self.engine, &self.id);
        let Some(flight) = shard.flights.get_mut(&id.number) else { return Next::End };
        let Some(leader) = flight.waiters.remove(&leader) else { return Next::Ask };
        let (stamp, generation) = (engine.tiers.ledger.stamp(), engine.tiers.generation());
        let (deadline, thread, tags) = (Instant::now() + leader.timeout, leader.thread, leader.tags);
        flight.phase =
            Phase::Fetching(Fetching { generation, thread, deadline, leased, supervised: false, tags, stamp });
        flight.block(|_| false);
        let election = Election {
            id: id.clone(),
            leader: leader.recipient.clone(),
            slots: std::mem::take(&mut self.slots),
            previous: flight.old_entry.clone().filter(|old_entry| engine.tiers.is_valid(old_entry)),
            stamp,
            generation,
            deadline,
            heard_until,
        };
        if leased || !flight.waiters.is_empty() {
            engine.ensure_supervised(shard, id);
        }
        self.listed.take_if(|_| leased);
        leader.recipient.post(Notice::Lead(Box::new(election)));
        Next::End
    }
}
