//! Acts on Redis's answer: delivers the entry, waits, or elects a leader.

use std::time::Duration;

use tokio::time::Instant;

use super::ask::Asked;
use super::state::{Driver, Next};
use crate::engine::flight::mailbox::{Election, Notice};
use crate::engine::flight::remote::{RemoteFetch, TimedRequest};
use crate::engine::flight::state::{Fetching, Flight, Phase};
use crate::engine::flight::table::Shard;
use crate::entry::Entry;
use crate::fleet::{LeaseReply, Readiness};
use crate::tiers::{InMemory, Provenance};

impl Driver {
    pub(super) fn decide(&mut self, shard: &mut Shard, asked: Option<Asked>) -> Next {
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
