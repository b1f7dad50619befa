//! Looks after a running fetch: renews its lease, and frees its waiters at its deadline. This runs
//! on the runtime, so a busy interpreter or a blocked event loop loses no lease.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::NoResult;
use super::id::FlightId;
use super::state::{Fetching, Phase};
use super::table::Shard;
use crate::engine::Engine;
use crate::fleet::LEASE;
use crate::host::lock;

const RENEWAL: Duration = LEASE.checked_div(3).unwrap();

/// Fetches that are too young to need anything, oldest first; `None` while no task patrols them.
/// Most end young, and so never wake the runtime's thread.
pub(crate) type Young = Option<VecDeque<Supervised>>;

#[derive(Clone, Copy)]
pub(crate) struct Supervised {
    shard: usize,
    number: u64,
    first_renewal: Instant,
}

impl Engine {
    /// Makes sure that the flight is supervised, if it is fetching.
    pub(crate) fn ensure_supervised(self: &Arc<Self>, shard: &mut Shard, id: &FlightId) {
        let Some(flight) = shard.flights.get_mut(&id.number) else { return };
        let Phase::Fetching(Fetching { supervised: is_supervised @ false, deadline, .. }) = &mut flight.phase else {
            return;
        };
        *is_supervised = true;
        let supervised = Supervised { shard: id.shard, number: id.number, first_renewal: Instant::now() + RENEWAL };
        if *deadline < supervised.first_renewal {
            self.services.runtime.spawn(self.clone().supervise(supervised));
            return;
        }
        match &mut *lock(&self.young) {
            Some(young) => young.push_back(supervised),
            unpatrolled => {
                *unpatrolled = Some(VecDeque::new());
                self.services.runtime.spawn(self.clone().patrol(supervised));
            }
        }
    }

    /// Gives a task of its own to each fetch that lasts until its first renewal.
    async fn patrol(self: Arc<Self>, first: Supervised) {
        let next_oldest = || {
            let mut young = lock(&self.young);
            young.take_if(|young| young.is_empty());
            young.as_mut()?.pop_front()
        };
        let mut oldest = Some(first);
        while let Some(supervised) = oldest {
            self.services.runtime.sleep_until(supervised.first_renewal).await;
            self.services.runtime.spawn(self.clone().supervise(supervised));
            oldest = std::iter::from_fn(next_oldest).find(|supervised| self.is_fetching(supervised));
        }
    }

    async fn supervise(self: Arc<Self>, supervised: Supervised) {
        let Supervised { shard, number, first_renewal } = supervised;
        let fetch = self.table.lock(shard).flights.get(&number).and_then(|flight| {
            let Fetching { deadline, leased, .. } = *flight.fetching()?;
            Some((flight.key.clone(), flight.wakeup.bell(), deadline, leased.then_some(flight.token)))
        });
        let Some((key, wakeup, deadline, lease)) = fetch else { return };
        let (id, runtime) = (FlightId { key, shard, number }, &self.services.runtime);
        let renewing = async {
            let (Some(fleet), Some(token)) = (self.fleet(), lease) else { return std::future::pending().await };
            runtime.sleep_until(first_renewal).await;
            loop {
                // A void lease is renewed too, since its fetch still counts as running.
                if fleet.renew(&id.key, token).await == Ok(false) {
                    self.detach(&id);
                }
                runtime.sleep(RENEWAL).await;
            }
        };
        let ended = async {
            while self.is_fetching(&supervised) {
                wakeup.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = ended => {}
            () = runtime.sleep_until(deadline) => self.hand_over(&id, NoResult::Failed),
            () = renewing => {}
        }
    }

    fn is_fetching(&self, supervised: &Supervised) -> bool {
        self.table
            .lock(supervised.shard)
            .flights
            .get(&supervised.number)
            .is_some_and(|flight| flight.fetching().is_some())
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
