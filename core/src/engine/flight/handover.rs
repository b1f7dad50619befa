//! Finds a flight's waiters another fetch, when theirs has ended without a result or is past its `timeout`.

use std::sync::Arc;

use super::id::{FlightId, Sharing};
use super::mailbox::Notice;
use super::state::Flight;
use super::table::Shard;
use crate::engine::Engine;
use crate::fleet::{Failure, FailureKind, Release};
use crate::host::interleaved::MutexGuard;

/// Why a fetch ended with nothing for its waiters.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NoResult<'a> {
    Cancelled,
    Failed(&'a Failure),
    Private,
}

impl Engine {
    pub(super) fn hand_over(self: &Arc<Self>, id: &FlightId, reason: NoResult<'_>) {
        let mut shard = self.table.lock(id.shard);
        if let Some(mut ended) = self.end_fetch(&mut shard, id, reason) {
            self.pass_on_waiters(shard, id, ended.successor(), ended.detached, reason);
        }
    }

    /// Frees the waiters of a fetch that has reached its deadline. A blocking fetcher runs on, and may yet succeed.
    pub(super) fn time_out(self: &Arc<Self>, id: &FlightId) {
        let mut shard = self.table.lock(id.shard);
        let Some(flight) = shard.flights.get_mut(&id.number).filter(|it| it.fetching().is_some() && !it.late) else {
            return;
        };
        let failure = Failure { kind: FailureKind::Slow, cause: "the fetch took longer than `timeout`".to_owned() };
        self.release(flight, Release::Late(&failure));
        flight.late = true;
        let (successor, detached) = (flight.successor(), flight.detached);
        if successor.skip.is_some() && !detached {
            shard.backoffs.note_failure(&id.key, self.services.clock.now(), self.services.random.draw());
        }
        shard.wake_queued(&id.key);
        self.pass_on_waiters(shard, id, successor, detached, NoResult::Failed(&failure));
    }

    /// Takes a fetching flight out of the table, and gives up its lease.
    pub(super) fn end_fetch(&self, shard: &mut Shard, id: &FlightId, reason: NoResult<'_>) -> Option<Flight> {
        shard.flights.get(&id.number)?.fetching()?;
        let flight = shard.remove(id.number)?;
        // A late fetch has been counted as a failure already.
        let reason = if flight.late { NoResult::Cancelled } else { reason };
        let why = match reason {
            NoResult::Cancelled => Release::Abandoned,
            NoResult::Failed(failure) => Release::Failed(failure),
            NoResult::Private => Release::Private,
        };
        self.release(&flight, why);
        match reason {
            NoResult::Failed(_) if flight.skip.is_none() || flight.detached => {}
            NoResult::Failed(Failure { kind: FailureKind::Final, .. }) => self.discard_old_entry(shard, &id.key),
            NoResult::Failed(_) => {
                shard.backoffs.note_failure(&id.key, self.services.clock.now(), self.services.random.draw())
            }
            NoResult::Cancelled | NoResult::Private => {}
        }
        Some(flight)
    }

    /// Deletes a key for which the origin has answered with a final error, so that no stale value hides that later.
    fn discard_old_entry(&self, shard: &mut Shard, key: &Arc<str>) {
        self.invalidate_in(shard, key);
        self.fleet().inspect(|fleet| fleet.discard(key));
    }

    fn release(&self, flight: &Flight, why: Release<'_>) {
        if let (true, Some(fleet), Sharing::Stored(variant)) = (flight.is_leased(), self.fleet(), flight.sharing) {
            drop(fleet.release(&flight.key, variant, flight.token, why));
        }
    }

    fn pass_on_waiters(
        self: &Arc<Self>,
        mut shard: MutexGuard<'_, Shard>,
        id: &FlightId,
        mut successor: Flight,
        was_detached: bool,
        reason: NoResult<'_>,
    ) {
        match reason {
            // Each waiter must raise a final error of its own, so all fetch at once and not in turn.
            NoResult::Private | NoResult::Failed(Failure { kind: FailureKind::Final, .. }) => {
                successor.dismiss(|_, _| Some(Notice::Private));
            }
            NoResult::Failed(failure) => successor.note_failure(failure),
            NoResult::Cancelled => {}
        }
        if was_detached {
            successor.dismiss(|_, _| Some(Notice::LookAgain));
        }
        if !successor.waiters.is_empty() {
            let (sharing, number) = (successor.sharing, shard.insert(successor));
            self.drive(shard, FlightId { number, ..id.clone() }, sharing);
        }
    }
}
