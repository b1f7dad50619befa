//! The driver's loop: wait, ask Redis, decide.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::state::{Driver, Next};
use crate::engine::Engine;
use crate::engine::flight::id::{FlightId, Sharing};
use crate::engine::flight::mailbox::Notice;
use crate::engine::flight::state::Flight;
use crate::engine::flight::table::Shard;
use crate::engine::flight::waiters::{Baseline, Waiter};
use crate::fleet::Release;
use crate::host::interleaved::MutexGuard;

/// Asking exactly when a lease lapses would be too early, by the rounding of two clocks.
const LAPSE_MARGIN: Duration = Duration::from_millis(2);

impl Engine {
    /// Starts a new flight's driver, which becomes a task only if it has something to wait for.
    pub(in crate::engine::flight) fn drive(
        self: &Arc<Self>,
        mut shard: MutexGuard<'_, Shard>,
        id: FlightId,
        sharing: Sharing,
    ) {
        let mut driver = Driver::new(self, id, sharing);
        let next = if driver.variant.is_some() { Next::Ask } else { driver.decide(&mut shard, None) };
        drop(shard);
        if !matches!(next, Next::End) {
            self.services.runtime.start(driver.run(next));
        }
    }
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
}
