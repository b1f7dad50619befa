//! Decides when a flight may begin to fetch: after the key's earlier fetches, and with a slot of each limit.
//!
//! A slot of `max_fetches` comes before the lease, so that a busy process leaves the key to an idle one. A slot of
//! `fleet_max_fetches` comes after it, so that only one process queues for a key.

use std::sync::Arc;

use tokio::time::Instant;

use super::state::{Driver, Next, Queueing};
use crate::engine::flight::id::FlightId;
use crate::engine::flight::mailbox::Notice;
use crate::engine::flight::slots::{SlotShare, Slots};
use crate::engine::flight::state::Phase;
use crate::engine::flight::table::Shard;
use crate::engine::flight::waiters::Waiter;
use crate::fleet::{Failure, FailureKind, LEASE, RENEWAL_INTERVAL, Readiness, Release};

impl Driver {
    /// Returns how ready the flight is to fetch. It takes no new slot, since a hit needs none.
    pub(super) fn readiness(&mut self, leader: Option<&Waiter>) -> Readiness {
        let Some(leader) = leader else { return Readiness::CannotFetch };
        if leader.shares.is_empty() {
            return Readiness::Ready;
        }
        self.slots = leader.slots_at_hand();
        match leader.shares.iter().find(|share| share.at_hand().is_none()) {
            Some(missing) if missing.limit.is_in_redis() => Readiness::NeedsSlot,
            Some(_) => Readiness::CannotFetch,
            None if leader.shares.iter().any(|share| share.limit.is_in_redis()) => Readiness::HasSlot,
            None => Readiness::Ready,
        }
    }

    /// Makes the flight wait while two overtaken fetches of its key run, or while hung ones hold too many slots.
    pub(super) fn wait_for_turn(&mut self, shard: &mut Shard, redis_has_counted: bool) -> Option<Next> {
        let flight = shard.flights.get(&self.id.number)?;
        let earlier =
            if redis_has_counted { Vec::new() } else { shard.fetches_to_wait_for(&self.id.key, flight.sharing) };
        let late = || shard.of_key(&self.id.key).filter(|(_, flight)| flight.late).count() as u64;
        let is_hung = flight.next_leader()?.1.shares.iter().any(|share| late() >= share.limit.most_late());
        if earlier.is_empty() && !is_hung {
            return None;
        }
        for number in earlier {
            self.engine.ensure_supervised(shard, &FlightId { number, ..self.id.clone() });
        }
        self.stop_queueing();
        self.unlist(Release::Abandoned);
        let flight = shard.flights.get_mut(&self.id.number)?;
        flight.phase = Phase::Queued;
        flight.block(|_| false);
        Some(Next::WaitForTurn(flight.wakeup.clone()))
    }

    /// Returns the leader once it has its slots, and otherwise what to do first.
    pub(super) fn take_slots(&mut self, shard: &mut Shard, lease_is_free: bool) -> Result<u64, Next> {
        let flight = shard.flights.get_mut(&self.id.number).ok_or(Next::End)?;
        // The candidate may have begun another fetch this very moment.
        let (number, leader) = flight.next_leader().ok_or(Next::Ask)?;
        // A slot that was kept for another caller goes back first.
        self.slots = leader.slots_at_hand();
        let slots: Slots = leader.shares.iter().map_while(|share| share.try_take()).collect();
        let missing = leader.shares.get(slots.len()).cloned();
        self.slots = slots;
        let Some(share) = missing else { return Ok(number) };
        if share.limit.is_in_redis() && lease_is_free {
            return Err(Next::Ask);
        }
        // A nested call's turn on its parent's slot is sure to come.
        let longest = if share.is_nested() { leader.timeout } else { self.engine.limits.queue_timeout };
        let deadline = *self.queue_deadline.get_or_insert_with(|| Instant::now() + longest);
        let may_queue = !leader.refreshing && Instant::now() < deadline;
        let may_try = share.limit.is_in_redis() && !self.was_turned_away;
        if !may_queue && !may_try {
            let refreshing = leader.refreshing;
            self.turn_away(shard, &share, refreshing);
            return Err(Next::End);
        }
        if !share.limit.is_in_redis() {
            self.unlist(Release::Abandoned);
        }
        flight.phase = Phase::Queued;
        // The call that queues is not waiting for another's fetch.
        flight.block(|waiter| waiter.shares.iter().any(|own| Arc::ptr_eq(own, &share)));
        Err(Next::Queue(Queueing { share, deadline: may_queue.then_some(deadline), wakeup: flight.wakeup.clone() }))
    }

    /// Waits for a slot, for as long as the lease can be renewed.
    pub(super) async fn queue(&mut self, Queueing { share, deadline, wakeup }: Queueing) {
        let runtime = &self.engine.services.runtime;
        let interrupted = async {
            let Some(deadline) = deadline else { return std::future::pending().await };
            tokio::select! {
                biased;
                () = wakeup.notified() => false,
                () = runtime.sleep_until(deadline) => true,
            }
        };
        let renewing = async {
            let (Some(fleet), Some(token)) = (self.engine.fleet(), self.listed) else {
                return std::future::pending().await;
            };
            loop {
                runtime.sleep(RENEWAL_INTERVAL).await;
                // A caller that has a slot may have taken the lease over, and stored the entry.
                if fleet.renew(&self.id.key, token, LEASE).await == Ok(false) && self.has_lease {
                    return;
                }
            }
        };
        let (slot, was_turned_away) = tokio::select! {
            biased;
            slot = share.take(deadline.is_some()) => (slot, true),
            has_timed_out = interrupted => (None, has_timed_out),
            () = renewing => (None, false),
        };
        self.was_turned_away = was_turned_away && slot.is_none();
        self.slots.extend(slot);
    }

    /// Ends a flight that got no slot. A refresh yields to the misses, and its callers keep their old value.
    fn turn_away(&mut self, shard: &mut Shard, share: &SlotShare, refreshing: bool) {
        let Some(mut flight) = shard.remove(self.id.number) else { return };
        if refreshing {
            if share.limit.is_in_redis() {
                let services = &self.engine.services;
                shard.backoffs.note_failure(&self.id.key, services.clock.now(), services.random.draw());
            }
            flight.block(|_| false);
            flight.tell_all(|_| Notice::LookAgain);
            return;
        }
        let error = &share.limit.overloaded;
        flight.tell_all(|_| Notice::Failed(error.clone()));
        if share.limit.is_in_redis() {
            self.unlist(Release::Failed(&Failure { kind: FailureKind::Overloaded, cause: error.message().to_owned() }));
        }
    }
}
