//! `max_fetches` and `fleet_max_fetches`: the slots that keep a cold start from draining the origin's pool.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, ErrorKind, quoted};
use crate::fleet::{Fleet, OriginSlots};
use crate::host::lock;
use crate::options::{CheckedConfig, FleetLimits};

/// All of a cache's limits.
pub(crate) struct Limits {
    process: Option<Arc<Limit>>,
    /// These are in the order of `names`.
    origins: Vec<Arc<Limit>>,
    names: FleetLimits,
    pub queue_timeout: Duration,
}

pub(crate) struct Limit {
    pool: Pool,
    count: u64,
    /// The error for a caller that gets no slot.
    pub overloaded: Error,
}

enum Pool {
    Process(Arc<Semaphore>),
    Fleet(Arc<OriginSlots>),
}

/// Lets one fetcher run. The slot is free again when its last clone is dropped.
pub(crate) type Slot = Arc<HeldSlot>;
/// A slot of each limit that applies to a fetch.
pub(crate) type Slots = SmallVec<[Slot; 2]>;

pub(crate) struct HeldSlot {
    limit: Arc<Limit>,
    _permit: Box<dyn Send + Sync>,
    /// The fetches nested in the fetcher take turns on its slot.
    for_nested: Arc<Semaphore>,
    is_in_background: AtomicBool,
}

/// One call's need for a slot of one limit. All keys of a batch use the same slot.
pub(crate) struct SlotShare {
    pub limit: Arc<Limit>,
    slot: Mutex<Weak<HeldSlot>>,
    /// The slot of the fetch in which the call is made.
    parent: Weak<HeldSlot>,
    /// The one flight that queues on behalf of the others holds this.
    queueing: tokio::sync::Mutex<()>,
}

pub(crate) type SlotShares = SmallVec<[Arc<SlotShare>; 2]>;

impl Limits {
    pub fn new(config: &CheckedConfig, fleet: Option<&Arc<Fleet>>) -> Self {
        let (queue_timeout, names) = (config.queue_timeout, config.fleet_max_fetches.clone());
        let in_process = |count: u64| Pool::Process(Arc::new(Semaphore::new(count.min(u32::MAX.into()) as usize)));
        let limit = |pool, count, slots: String| {
            let message = format!(
                "all {count} {slots} stayed busy for `queue_timeout` ({queue_timeout:?}); shed this request, or raise either option"
            );
            Arc::new(Limit { pool, count, overloaded: Error::new(ErrorKind::Overloaded, message) })
        };
        let of_origin = |(name, count): &(String, u64)| {
            let pool =
                fleet.map_or_else(|| in_process(*count), |fleet| Pool::Fleet(OriginSlots::new(fleet, name, *count)));
            limit(pool, *count, format!("`fleet_max_fetches` slots of the origin {}", quoted(name)))
        };
        let process = config.max_fetches.map(|count| limit(in_process(count), count, "`max_fetches` slots".to_owned()));
        Self { process, origins: names.origins.iter().map(of_origin).collect(), names, queue_timeout }
    }

    pub fn has_fleet_limits(&self) -> bool {
        !self.origins.is_empty()
    }

    /// Returns a call's shares, the process's first. `parents` gives the slots of the fetches that wait for it.
    pub fn shares<P: Iterator<Item = Slot>>(&self, origin: &str, parents: impl Fn() -> P) -> SlotShares {
        if self.process.is_none() && self.origins.is_empty() {
            return SlotShares::new();
        }
        let share = |limit: &Arc<Limit>| {
            let parent = parents().find(|slot| Arc::ptr_eq(&slot.limit, limit));
            let parent = parent.as_ref().map_or_else(Weak::new, Arc::downgrade);
            Arc::new(SlotShare { limit: limit.clone(), slot: Mutex::default(), parent, queueing: Default::default() })
        };
        self.process.iter().chain(self.names.position(origin).map(|index| &self.origins[index])).map(share).collect()
    }
}

impl Limit {
    pub fn is_in_redis(&self) -> bool {
        matches!(self.pool, Pool::Fleet(_))
    }

    /// Returns how many slots one key's hung fetches may hold.
    pub fn most_late(&self) -> u64 {
        (self.count / 2).max(1)
    }
}

impl HeldSlot {
    /// Returns true once a background fetch runs on the slot. Another key of its batch may have been elected with it.
    pub fn is_in_background(&self) -> bool {
        self.is_in_background.load(SeqCst)
    }
}

impl SlotShare {
    /// Returns the slot that the call has already, or else its parent's if no other nested fetch is using that.
    pub fn at_hand(&self) -> Option<Slot> {
        let own = lock(&self.slot).upgrade();
        own.or_else(|| {
            let parent = self.parent.upgrade()?;
            let turn = parent.for_nested.clone().try_acquire_owned().ok()?;
            Some(self.hold((turn, parent)))
        })
    }

    /// Returns a slot if that takes no waiting.
    pub fn try_take(&self) -> Option<Slot> {
        self.at_hand().or_else(|| match &self.limit.pool {
            Pool::Process(free) => Some(self.hold(free.clone().try_acquire_owned().ok()?)),
            Pool::Fleet(_) => None,
        })
    }

    /// Waits for a slot of the call's own or for its parent's, whichever comes first.
    pub async fn take(&self, may_queue: bool) -> Option<Slot> {
        let _turn = self.queueing.lock().await;
        if let Some(slot) = self.at_hand() {
            return Some(slot);
        }
        let parents = async |parent: Slot| Some((parent.for_nested.clone().acquire_owned().await.ok()?, parent));
        let own = async {
            match &self.limit.pool {
                Pool::Process(free) => {
                    Some(self.hold::<OwnedSemaphorePermit>(free.clone().acquire_owned().await.ok()?))
                }
                Pool::Fleet(origin) => Some(self.hold(origin.take(may_queue).await?)),
            }
        };
        tokio::select! {
            biased;
            Some(Some(turn)) = OptionFuture::from(self.parent.upgrade().map(parents)) => Some(self.hold(turn)),
            slot = own => slot,
        }
    }

    pub fn is_nested(&self) -> bool {
        self.parent.strong_count() > 0
    }

    /// Makes the call take another slot for its next fetch, since this one's goes on in the background.
    pub fn let_go(&self) {
        let slot = std::mem::take(&mut *lock(&self.slot));
        slot.upgrade().inspect(|slot| slot.is_in_background.store(true, SeqCst));
    }

    /// Makes the permit the call's slot, unless another of its flights has just got one.
    fn hold<P: Send + Sync + 'static>(&self, permit: P) -> Slot {
        let mut own = lock(&self.slot);
        own.upgrade().unwrap_or_else(|| {
            let for_nested = Arc::new(Semaphore::new(1));
            let (limit, is_in_background) = (self.limit.clone(), AtomicBool::new(false));
            let slot = Arc::new(HeldSlot { limit, _permit: Box::new(permit), for_nested, is_in_background });
            *own = Arc::downgrade(&slot);
            slot
        })
    }
}
