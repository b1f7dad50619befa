//! Asks Redis for the flight's entry, or else for the lease.

use super::state::Driver;
use crate::engine::flight::remote::TimedRequest;
use crate::engine::flight::state::Flight;
use crate::entry::Entry;
use crate::fleet::{Fleet, LeaseReply, LeaseRequest, Readiness};

/// What Redis said, and the flight's state when it was asked.
pub(super) struct Asked {
    /// This is `None` if Redis did not answer.
    pub reply: Option<LeaseReply>,
    pub request: TimedRequest,
    pub readiness: Readiness,
    pub heard_until: Option<u64>,
}

impl Driver {
    /// Returns `None` if Redis was not to be asked.
    pub(super) async fn ask(&mut self) -> Option<Asked> {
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
            ended: self.variant.and_then(|variant| self.engine.tiers.ended_entry(&self.id.key, variant)),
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
}
