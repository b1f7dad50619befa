//! Supervises a running fetch: renews its lease, and frees its waiters at its deadline. This runs
//! on the runtime, so a busy interpreter or a blocked event loop loses no lease.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::id::FlightId;
use super::state::{Fetching, Phase};
use super::table::Shard;
use crate::engine::Engine;
use crate::fleet::{LEASE, RENEWAL_INTERVAL};

impl Engine {
    /// Starts the task that supervises the flight, if it is fetching and has none.
    pub(super) fn ensure_supervised(self: &Arc<Self>, shard: &mut Shard, id: &FlightId) {
        let Some(flight) = shard.flights.get_mut(&id.number) else { return };
        let Phase::Fetching(Fetching { supervised, deadline, leased, .. }) = &mut flight.phase else { return };
        if !std::mem::replace(supervised, true) {
            let (wakeup, lease) = (flight.wakeup.clone(), leased.then_some(flight.token));
            self.services.runtime.spawn(self.clone().supervise(id.clone(), wakeup, *deadline, lease));
        }
    }

    async fn supervise(self: Arc<Self>, id: FlightId, wakeup: Arc<Notify>, deadline: Instant, lease: Option<u64>) {
        let runtime = &self.services.runtime;
        let renewing = async {
            let (Some(fleet), Some(token)) = (self.fleet(), lease) else { return };
            loop {
                runtime.sleep(RENEWAL_INTERVAL).await;
                // A void lease is renewed too, since its fetch still counts as running.
                let length = if Instant::now() < deadline { LEASE } else { Duration::ZERO };
                if fleet.renew(&id.key, token, length).await == Ok(false) {
                    self.detach(&id);
                }
            }
        };
        let ended = async {
            while self.is_fetching(&id) {
                wakeup.notified().await;
            }
        };
        let timing_out = async {
            runtime.sleep_until(deadline).await;
            self.time_out(&id);
        };
        tokio::select! {
            biased;
            () = ended => {}
            _ = async { tokio::join!(biased; timing_out, renewing) } => {}
        }
    }

    fn is_fetching(&self, id: &FlightId) -> bool {
        self.table.lock(id.shard).flights.get(&id.number).is_some_and(|flight| flight.fetching().is_some())
    }

    /// Invalidates a flight whose lease was voided, in case the bus did not tell.
    fn detach(&self, id: &FlightId) {
        let mut shard = self.table.lock(id.shard);
        if let Some(flight) = shard.flights.get_mut(&id.number).filter(|flight| flight.fetching().is_some()) {
            flight.invalidate();
        }
    }
}
