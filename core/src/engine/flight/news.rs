//! Passes the bus's news of a lease to the flight that waits for it.

use std::time::Duration;

use tokio::time::Instant;

use super::id::Sharing;
use super::mailbox::Notice;
use super::state::{Flight, Phase};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::fleet::{Expected, Failure, FailureKind, Fleet, LONGEST_LEASE, LeaseNews, LeaseState};

/// Each process must get a quick or final failure as its own exception, so they take turns. In a large fleet
/// that would take too long: a flight that has waited for one to two times this fetches without the lease.
const WAIT_FOR_TURN: Duration = Duration::from_secs(1);
const QUICK_FAILURES_BEFORE_OWN_FETCH: u32 = 3;

impl Engine {
    pub(in crate::engine) fn handle_lease_news(&self, fleet: &Fleet, key: &str, field: u64, news: LeaseNews) {
        let mut shard = self.table.lock_key(key);
        let is_waiting = |flight: &Flight| {
            matches!(flight.sharing, Sharing::Stored(variant) if fleet.field(variant) == field)
                && matches!(flight.phase, Phase::Asking | Phase::Waiting)
        };
        let Some((number, _)) = shard.of_key(key).find(|(_, flight)| is_waiting(flight)) else { return };
        let Some(flight) = shard.flights.get_mut(&number) else { return };
        let failure = match (news, &flight.phase) {
            (LeaseNews::Renewed { token, lapse, state }, _) => return flight.note_renewal(token, lapse, state),
            // A flight that is still asking may have come after the fetch that ended, so it just asks again.
            (LeaseNews::Failed(_), Phase::Asking) => return,
            (_, Phase::Asking) => return flight.wakeup.notify_one(),
            (LeaseNews::Failed(failure), _) => failure,
            (LeaseNews::HandedOver { heir, after_failure }, _) => {
                flight.is_heir |= heir == flight.token;
                if flight.is_heir || heir == 0 {
                    flight.wakeup.notify_one();
                }
                if !after_failure {
                    return;
                }
                Failure { kind: FailureKind::Quick, cause: String::new() }
            }
            (LeaseNews::Private, _) => {
                flight.tell_all(|_| Notice::Private);
                return drop(shard.remove(number));
            }
            (LeaseNews::Overtaken(result), _) => {
                flight.remote.iter_mut().for_each(|remote| remote.overtaken.push(result));
                return flight.wakeup.notify_one();
            }
            (LeaseNews::Filled { is_paced }, _) => {
                flight.expected = if is_paced { Expected::PacedEntry } else { Expected::Entry };
                return flight.wakeup.notify_one();
            }
            (LeaseNews::Unstored, _) => return flight.fetch_without_lease(),
        };
        flight.note_remote_failure(&failure);
        let backs_off = flight.skip.is_some() && failure.kind != FailureKind::Final;
        if flight.waiters.is_empty() {
            shard.remove(number);
        }
        if backs_off {
            shard.backoffs.note_failure(key, self.services.clock.now(), self.services.random.draw());
        }
    }
}

impl Flight {
    fn note_renewal(&mut self, token: u64, lapse: Duration, state: LeaseState) {
        let has_slot = || self.waiters.values().any(|waiter| !waiter.slots_at_hand().is_empty());
        if state == LeaseState::Queueing && has_slot() {
            return self.wakeup.notify_one();
        }
        if let Some(remote) = self.remote.as_mut().filter(|remote| state != LeaseState::Void || remote.awaited == token)
        {
            remote.lapses = Instant::now() + lapse.min(LONGEST_LEASE);
        }
    }

    fn note_remote_failure(&mut self, failure: &Failure) {
        self.note_failure(failure);
        let Some(remote) = &mut self.remote else { return };
        remote.quick_failures += u32::from(failure.kind == FailureKind::Quick);
        // The token is random, so the processes do not all go at once.
        let has_waited =
            remote.waiting_since.elapsed() >= WAIT_FOR_TURN + WAIT_FOR_TURN * (self.token % 100) as u32 / 100;
        match failure.kind {
            FailureKind::Overloaded => {
                let error = Error::new(ErrorKind::Overloaded, failure.cause.replace(char::is_control, " "));
                self.dismiss(|_, _| Some(Notice::Failed(error.clone())));
            }
            FailureKind::Quick if has_waited && remote.quick_failures >= QUICK_FAILURES_BEFORE_OWN_FETCH => {
                self.fetch_without_lease();
            }
            FailureKind::Final if has_waited => self.fetch_without_lease(),
            _ => {}
        }
    }

    fn fetch_without_lease(&mut self) {
        self.leaseless = true;
        self.wakeup.notify_one();
    }
}
