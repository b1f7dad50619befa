//! Looks after a running fetch: renews its lease, and frees its waiters at its deadline. This runs
//! on the runtime, so a busy interpreter or a blocked event loop loses no lease.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::flight::{Fetching, FlightId, Phase};
use super::table::Shard;
use super::{Engine, Setback};
use crate::fleet::LEASE;
use crate::host::lock;

const RENEWAL: Duration = LEASE.checked_div(3).unwrap();

/// Fetches that are too young to need anything, oldest first; `None` while no task patrols them.
/// Most end young, and so never wake the runtime's thread.
pub(super) type Young = Option<VecDeque<Watched>>;

#[derive(Clone, Copy)]
pub(super) struct Watched {
    shard: usize,
    number: u64,
    first_renewal: Instant,
}

impl Engine {
    /// Makes sure that the flight is watched, if it is fetching.
    pub(super) fn watch(self: &Arc<Self>, shard: &mut Shard, id: &FlightId) {
        let Some(flight) = shard.flights.get_mut(&id.number) else { return };
        let Phase::Fetching(Fetching { watched: is_watched @ false, deadline, .. }) = &mut flight.phase else { return };
        *is_watched = true;
        let watched = Watched { shard: id.shard, number: id.number, first_renewal: Instant::now() + RENEWAL };
        if *deadline < watched.first_renewal {
            self.services.runtime.spawn(self.clone().look_after(watched));
            return;
        }
        match &mut *lock(&self.young) {
            Some(young) => young.push_back(watched),
            unpatrolled => {
                *unpatrolled = Some(VecDeque::new());
                self.services.runtime.spawn(self.clone().patrol(watched));
            }
        }
    }

    /// Gives a task of its own to each fetch that lasts until its first renewal.
    async fn patrol(self: Arc<Self>, first: Watched) {
        let next_oldest = || {
            let mut young = lock(&self.young);
            young.take_if(|young| young.is_empty());
            young.as_mut()?.pop_front()
        };
        let mut oldest = Some(first);
        while let Some(watched) = oldest {
            self.services.runtime.sleep_until(watched.first_renewal).await;
            self.services.runtime.spawn(self.clone().look_after(watched));
            oldest = std::iter::from_fn(next_oldest).find(|watched| self.is_fetching(watched));
        }
    }

    async fn look_after(self: Arc<Self>, watched: Watched) {
        let Watched { shard, number, first_renewal } = watched;
        let fetch = self.table.lock(shard).flights.get(&number).and_then(|flight| {
            let Fetching { deadline, leased, .. } = *flight.fetching()?;
            Some((flight.key.clone(), flight.poke.bell(), deadline, leased.then_some(flight.token)))
        });
        let Some((key, poke, deadline, lease)) = fetch else { return };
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
            while self.is_fetching(&watched) {
                poke.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = ended => {}
            () = runtime.sleep_until(deadline) => self.hand_over(&id, Setback::Failed),
            () = renewing => {}
        }
    }

    fn is_fetching(&self, watched: &Watched) -> bool {
        self.table.lock(watched.shard).flights.get(&watched.number).is_some_and(|flight| flight.fetching().is_some())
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
