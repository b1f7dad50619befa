//! Knows which server holds each key, and follows a cluster's redirects.
//!
//! The `redis` crate's cluster client is not used, since it resends writes after a lost connection
//! and has no breaker for each node.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use foldhash::HashMap;
use tokio::sync::watch;

use super::connect::Trouble;
use super::interface::{RedisState, SLOTS, StoreError, slot_of};
use super::node::Node;
use super::pipeline::Job;
use super::settings::{Condition, Settings};
use super::supervisor::Supervisor;
use super::url::Address;
use crate::host::lock;

pub(super) const LAST_SLOT: u16 = SLOTS - 1;

/// The first and last slot that a primary holds.
pub(super) type Shard = (u16, u16, Address);

pub(super) struct Router {
    pub settings: Arc<Settings>,
    /// True once a server has said that a slot is elsewhere, which only a cluster does.
    pub has_seen_move: AtomicBool,
    routes: RwLock<Routes>,
    /// True once the first search for the primaries has ended, well or badly.
    searched: watch::Sender<bool>,
    /// This says why there are no routes yet.
    search_condition: Mutex<Condition>,
}

impl Router {
    pub fn new(settings: Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            settings,
            has_seen_move: AtomicBool::new(false),
            routes: RwLock::default(),
            searched: watch::Sender::new(false),
            search_condition: Mutex::new((RedisState::Connecting, None)),
        })
    }

    /// Returns the primary that holds the key.
    pub fn node_for(&self, key: &[u8]) -> Option<Arc<Node>> {
        self.routes().holder(key).cloned()
    }

    /// Returns the widest range of slots that each primary holds.
    pub fn slots_by_server(&self) -> Vec<RangeInclusive<u16>> {
        let mut shards = self.routes().shards.clone();
        shards.sort_by_key(|(first, last, node)| (node.address.clone(), Reverse(last.saturating_sub(*first))));
        shards.dedup_by(|one, other| one.2.address == other.2.address);
        shards
            .into_iter()
            .map(|(first, last, _)| first..=last)
            .filter(|slots| slots.start() < &SLOTS && !slots.is_empty())
            .collect()
    }

    pub async fn wait_for_first_search(&self) {
        let _ = self.searched.subscribe().wait_for(|searched| *searched).await;
    }

    pub fn close(&self) {
        *self.routes.write().unwrap_or_else(PoisonError::into_inner) = Routes { closed: true, ..Routes::default() };
        self.searched.send_replace(true);
        self.settings.rediscover.notify_one();
    }

    /// Sends commands by these shards from now on.
    pub fn route(self: &Arc<Self>, mut shards: Vec<Shard>) {
        shards.sort();
        let (changed, replaced) = {
            let routes = self.routes();
            let known = routes.shards.iter().map(|(first, last, node)| (first, last, &node.address));
            let stays = |node: &Node| shards.iter().any(|(_, _, address)| *address == node.address);
            (
                !known.eq(shards.iter().map(|(first, last, address)| (first, last, address))),
                !routes.primaries().all(stays),
            )
        };
        if replaced {
            (self.settings.context.on_break)();
        }
        let mut routes = self.routes.write().unwrap_or_else(PoisonError::into_inner);
        if changed && !routes.closed {
            routes.nodes.retain(|address, _| shards.iter().any(|shard| shard.2 == *address));
            routes.shards =
                shards.iter().map(|(first, last, address)| (*first, *last, routes.node(address, self))).collect();
        }
        drop(routes);
        self.searched.send_replace(true);
    }

    /// Sends jobs to the servers that a cluster has named for them.
    fn redirect(self: &Arc<Self>, elsewhere: Vec<(Address, Job)>) {
        if elsewhere.iter().any(|(_, job)| !job.asking) {
            self.has_seen_move.store(true, Relaxed);
            self.settings.rediscover.notify_one();
        }
        let mut routes = self.routes.write().unwrap_or_else(PoisonError::into_inner);
        for (address, job) in elsewhere {
            match routes.closed {
                true => job.fail(StoreError::Unreachable),
                false => routes.node(&address, self).send(job),
            }
        }
    }

    pub fn report_failed_search(&self, Trouble { state, why }: Trouble) {
        let (before, _) = std::mem::replace(&mut *lock(&self.search_condition), (state, Some(why.clone())));
        self.settings.log_trouble(before, state, &why);
        self.searched.send_replace(true);
    }

    pub fn condition(&self) -> Condition {
        let worst = self.routes().primaries().map(Node::condition).max();
        worst.unwrap_or_else(|| lock(&self.search_condition).clone())
    }

    pub fn is_closed(&self) -> bool {
        self.routes().closed
    }

    /// Opens a connection to a server, with a task that supervises it.
    fn open_node(self: &Arc<Self>, address: &Address) -> Arc<Node> {
        let router = Arc::downgrade(self);
        let on_redirect = move |elsewhere: Vec<(Address, Job)>| match router.upgrade() {
            Some(router) => router.redirect(elsewhere),
            None => elsewhere.into_iter().for_each(|(_, job)| job.fail(StoreError::Unreachable)),
        };
        let node = Node::new(address.clone(), Arc::new(on_redirect));
        self.settings.runtime.spawn(Supervisor { node: node.clone(), settings: self.settings.clone() }.run());
        node
    }

    fn routes(&self) -> RwLockReadGuard<'_, Routes> {
        self.routes.read().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Routes {
    /// The shards are sorted by slot.
    shards: Vec<(u16, u16, Arc<Node>)>,
    /// The primaries, and servers that a redirect has led to.
    nodes: HashMap<Address, OpenNode>,
    closed: bool,
}

impl Routes {
    fn holder(&self, key: &[u8]) -> Option<&Arc<Node>> {
        if let [(0, LAST_SLOT, only)] = self.shards.as_slice() {
            return Some(only);
        }
        let slot = slot_of(key);
        let (first, _, node) = self.shards.get(self.shards.partition_point(|(_, last, _)| *last < slot))?;
        (*first <= slot).then_some(node)
    }

    fn primaries(&self) -> impl Iterator<Item = &Node> {
        self.shards.iter().map(|(_, _, node)| &**node)
    }

    fn node(&mut self, address: &Address, router: &Arc<Router>) -> Arc<Node> {
        self.nodes.entry(address.clone()).or_insert_with(|| OpenNode(router.open_node(address))).0.clone()
    }
}

/// Dropping this closes the node's connection, once what was sent has been answered.
struct OpenNode(Arc<Node>);

impl Drop for OpenNode {
    fn drop(&mut self) {
        self.0.connection.reclaim(|queue| queue.is_retired = true);
    }
}
