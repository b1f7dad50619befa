//! `fleet_max_fetches`: an origin's slots, which the fleet shares through `slot.lua`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::leases::{LEASE, RENEWAL_INTERVAL};
use super::names::Name;
use super::scripts::{self, Fields, words};
use super::{Fleet, RedisResult};
use crate::host::lock;

/// A waiter asks this often while the bus or Redis is down, since no message will come.
const RETRY: Duration = Duration::from_millis(100);

/// `slot.lua` has the same numbers.
#[derive(Clone, Copy)]
enum Action {
    Take = 0,
    Try = 1,
    Renew = 2,
    Release = 3,
}

pub(crate) struct OriginSlots {
    fleet: Arc<Fleet>,
    name: Name,
    count: u64,
    /// How many slots this process holds.
    held: watch::Sender<u64>,
    /// Only the waiter that holds this asks again when a slot would lapse, so a process asks once for all.
    lapse_watch: tokio::sync::Mutex<()>,
    next_lapse: Mutex<Instant>,
    /// The queue while Redis is away.
    local_queue: tokio::sync::Mutex<()>,
}

/// A slot, or a place in the queue for one. Dropping it gives up either.
pub(crate) struct FleetSlot {
    origin: Arc<OriginSlots>,
    token: u64,
    /// The task that renews the slot, once it is held.
    renewals: Option<JoinHandle<()>>,
}

impl OriginSlots {
    pub fn new(fleet: &Arc<Fleet>, origin: &str, count: u64) -> Arc<Self> {
        Arc::new(Self {
            fleet: fleet.clone(),
            name: fleet.names.of_own("origin", origin),
            count,
            held: watch::Sender::new(0),
            lapse_watch: Default::default(),
            next_lapse: Mutex::new(Instant::now()),
            local_queue: Default::default(),
        })
    }

    /// Waits for a slot. Unless the caller `may_queue`, this returns `None` if none is free.
    pub async fn take(self: &Arc<Self>, may_queue: bool) -> Option<FleetSlot> {
        let fleet = &self.fleet;
        fleet.prepare().await;
        let slot = FleetSlot { origin: self.clone(), token: fleet.services.random.id(), renewals: None };
        let (mut woken, mut since) = (fleet.echoes.expect(slot.token), 0);
        loop {
            let generation = fleet.bus.generation();
            // A message only makes us ask. The slot that it tells of may have lapsed on its way.
            match self.ask(if may_queue { Action::Take } else { Action::Try }, slot.token, since).await {
                Ok(None) => return Some(slot.hold()),
                Ok(Some(_)) if !may_queue => return None,
                Ok(Some(came)) => {
                    since = came;
                    tokio::select! {
                        biased;
                        _ = woken.changed() => {}
                        () = fleet.bus.end_of(generation) => {}
                        () = self.lapse() => {}
                    }
                }
                Err(_) if !may_queue => {
                    // The borrow is a lock that `hold` needs, so it must end first.
                    let has_room = *self.held.borrow() < self.own_share();
                    return has_room.then(|| slot.hold());
                }
                Err(_) => {
                    let was_away = !fleet.store.is_reachable(&self.name);
                    let _turn = self.local_queue.lock().await;
                    if self.wait_for_own_share(was_away).await {
                        return Some(slot.hold());
                    }
                }
            }
        }
    }

    /// Returns `None` to a holder, and to a waiter the time at which it came.
    async fn ask(&self, action: Action, token: u64, since: u64) -> RedisResult<Option<u64>> {
        let mut reply = self.send(action, token, since).await?;
        if reply.number()? == 1 {
            return Ok(None);
        }
        let (since, lapse) = (reply.number()?, Duration::from_micros(reply.number()?).min(LEASE));
        *lock(&self.next_lapse) = Instant::now() + if self.is_told() { lapse } else { lapse.min(RETRY) };
        Ok(Some(since))
    }

    fn send(&self, action: Action, token: u64, since: u64) -> impl Future<Output = RedisResult<Fields>> + use<'_> {
        self.fleet.run(&scripts::SLOT, &[&self.name, &words([action as u64, self.count, token, since])])
    }

    fn is_told(&self) -> bool {
        self.fleet.bus.is_alive(self.fleet.services.clock.now())
    }

    async fn lapse(&self) {
        let _watching = self.lapse_watch.lock().await;
        let runtime = &self.fleet.services.runtime;
        loop {
            let next_lapse = *lock(&self.next_lapse);
            runtime.sleep_until(next_lapse + Duration::from_millis(2)).await;
            if !self.is_told() {
                return;
            }
            let mut latest = lock(&self.next_lapse);
            if *latest <= next_lapse {
                // The next waiter takes over the watch before our answer has come.
                *latest = Instant::now() + RETRY;
                return;
            }
        }
    }

    /// Returns false if Redis is worth asking again first.
    async fn wait_for_own_share(&self, was_away: bool) -> bool {
        let (mut held, is_reachable) = (self.held.subscribe(), || self.fleet.store.is_reachable(&self.name));
        loop {
            tokio::select! {
                biased;
                // Once Redis is back, other processes may be using this one's share.
                _ = held.wait_for(|held| *held < self.own_share()) => return !(was_away && is_reachable()),
                () = self.fleet.services.runtime.sleep(RETRY) => {}
            }
            if is_reachable() {
                return false;
            }
        }
    }

    /// A process that has never reached Redis cannot know the fleet, and keeps to one slot.
    fn own_share(&self) -> u64 {
        self.count.checked_div(self.fleet.members.load(Relaxed)).unwrap_or(0).max(1)
    }
}

impl FleetSlot {
    /// A renewal also records a slot that was taken while Redis was away, or that Redis has lost.
    fn hold(mut self) -> Self {
        let (origin, token) = (self.origin.clone(), self.token);
        origin.held.send_modify(|held| *held += 1);
        self.renewals = Some(self.origin.fleet.services.runtime.spawn(async move {
            loop {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                let _ = origin.send(Action::Renew, token, 0).await;
            }
        }));
        self
    }
}

impl Drop for FleetSlot {
    fn drop(&mut self) {
        if let Some(renewals) = self.renewals.take() {
            renewals.abort();
            self.origin.held.send_modify(|held| *held -= 1);
        }
        drop(self.origin.send(Action::Release, self.token, 0));
    }
}

impl Fleet {
    /// Updates the size of the fleet, by which a limit is shared out while Redis is away.
    pub async fn count_members(&self) {
        let reply = self.run(&scripts::MEMBERS, &[&self.names.of_own("members", "")]).await;
        if let Ok(members) = reply.and_then(|mut reply| reply.number()) {
            // The figure falls slowly, since a Redis that has just come back knows few of them.
            self.members.store(members.max(self.members.load(Relaxed) * 9 / 10), Relaxed);
        }
    }
}
