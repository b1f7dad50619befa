//! Looks after a running fetch: renews its lease, and frees its waiters at its deadline. This runs
//! on the runtime, so a busy interpreter or a blocked event loop loses no lease.

use std::sync::Arc;

use super::flight::{Fetching, FlightId, Phase};
use super::table::Shard;
use super::{Engine, Setback};
use crate::fleet::LEASE;

impl Engine {
    /// Makes sure that the flight is watched, if it is fetching.
    pub(super) fn watch(self: &Arc<Self>, shard: &mut Shard, id: &FlightId) {
        let Some(flight) = shard.flights.get_mut(&id.number) else { return };
        let Phase::Fetching(Fetching { watched: watched @ false, deadline, leased, .. }) = &mut flight.phase else {
            return;
        };
        *watched = true;
        let (engine, id, poke) = (self.clone(), id.clone(), flight.poke.bell());
        let (deadline, lease) = (*deadline, leased.then_some(flight.token));
        self.services.runtime.spawn(async move {
            let renewing = async {
                let (Some(fleet), Some(token)) = (engine.fleet(), lease) else { return std::future::pending().await };
                loop {
                    engine.services.runtime.sleep(LEASE / 3).await;
                    // A void lease is renewed too, since its fetch still counts as running.
                    if fleet.renew(&id.key, token).await == Ok(false) {
                        engine.detach(&id);
                    }
                }
            };
            let ended = async {
                while engine
                    .table
                    .lock(id.shard)
                    .flights
                    .get(&id.number)
                    .is_some_and(|flight| flight.fetching().is_some())
                {
                    poke.notified().await;
                }
            };
            tokio::select! {
                biased;
                () = ended => {}
                () = engine.services.runtime.sleep_until(deadline) => engine.hand_over(&id, Setback::Failed),
                () = renewing => {}
            }
        });
    }

    /// For a flight whose lease was voided, in case the bus did not tell.
    fn detach(&self, id: &FlightId) {
        if let Some(flight) =
            self.table.lock(id.shard).flights.get_mut(&id.number).filter(|flight| flight.fetching().is_some())
        {
            flight.invalidate();
        }
    }
}
