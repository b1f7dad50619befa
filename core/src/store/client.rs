//! The real store: routes each command to the server that holds its key.
//!
//! The `redis` crate's cluster client is not used, since it resends writes after a lost connection
//! and has no breaker for each node.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{BoxStream, StreamExt};
use log::Level;
use tokio::sync::{Notify, oneshot, watch};

use super::address::{Address, Location, Topology};
use super::backlog::Backlog;
use super::node::Node;
use super::pipeline::Job;
use super::{Command, RedisState, Reply, Store, StoreContext, StoreError, discovery, socket, without_arguments};
use crate::host::{Random, Runtime, lock};

const FIRST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST_IF_REFUSED: Duration = Duration::from_secs(5);
pub(super) const LAST_SLOT: u16 = 16383;

/// The first and last slot that a primary holds.
pub(super) type Shard = (u16, u16, Address);

pub(crate) struct RedisStore(Arc<Client>, Backlog);

impl RedisStore {
    pub fn open(location: Location, timeout: Duration, runtime: Runtime, context: StoreContext) -> Self {
        let settings = Arc::new(Settings {
            location,
            timeout,
            runtime,
            context,
            look_again: Notify::new(),
            random: Random::new(None),
        });
        let client = Arc::new(Client {
            settings: settings.clone(),
            routes: RwLock::default(),
            searched: watch::Sender::new(false),
            search_condition: Mutex::new((RedisState::Connecting, None)),
        });
        match settings.location.topology {
            Topology::Standalone => client.route(vec![(0, LAST_SLOT, settings.location.seeds[0].clone())]),
            _ => drop(settings.runtime.spawn(discovery::follow(Arc::downgrade(&client), settings.clone()))),
        }
        Self(client, Backlog::default())
    }
}

impl Store for RedisStore {
    fn run(&self, command: Command, answer: oneshot::Sender<Result<Reply, StoreError>>) {
        let Some(room) = self.1.reserve(command.len()) else {
            return drop(answer.send(Err(StoreError::Unreachable)));
        };
        let job = Job { command, answer, redirects: 0, asking: false, _room: room };
        let wire = self.0.routes().holder(job.command.key()).map(|node| node.wire.clone());
        match wire {
            Some(wire) => wire.send(job),
            None => job.fail(StoreError::Unreachable),
        }
    }

    fn subscribe(
        &self,
        key: Bytes,
        channels: Vec<String>,
    ) -> BoxFuture<'static, Result<BoxStream<'static, Vec<u8>>, StoreError>> {
        let client = self.0.clone();
        async move {
            let _ = client.searched.subscribe().wait_for(|searched| *searched).await;
            // While the main connection fails, this one would only double the attempts.
            let node =
                client.routes().holder(&key).filter(|node| node.wire.is_reachable()).map(|node| node.address.clone());
            let address = node.ok_or(StoreError::Unreachable)?;
            let Settings { location, timeout, .. } = &*client.settings;
            match socket::patiently(*timeout, socket::subscriber(location, &address, &channels)).await {
                Ok(subscriber) => {
                    Ok(subscriber.into_on_message().map(|message| message.get_payload_bytes().to_vec()).boxed())
                }
                // A refused login is for the main connection to report.
                Err(error) if error.code() == Some("NOPERM") || error.code() == Some("ERR") => {
                    Err(StoreError::Refused(without_arguments(&error.to_string())))
                }
                Err(_) => Err(StoreError::Unreachable),
            }
        }
        .boxed()
    }

    fn is_reachable(&self, key: &[u8]) -> bool {
        self.0.routes().holder(key).is_some_and(|node| node.wire.is_reachable())
    }

    fn condition(&self) -> (RedisState, Option<String>) {
        self.0.condition()
    }

    fn close(&self) {
        *self.0.routes.write().unwrap_or_else(PoisonError::into_inner) = Routes { closed: true, ..Routes::default() };
        self.0.searched.send_replace(true);
        self.0.settings.look_again.notify_one();
    }
}

/// What all of a store's tasks share.
pub(super) struct Settings {
    pub location: Location,
    pub timeout: Duration,
    pub runtime: Runtime,
    pub context: StoreContext,
    /// Notified at any sign that the primaries have changed.
    pub look_again: Notify,
    random: Random,
}

impl Settings {
    /// Sleeps before another attempt. A handshake costs Redis far more than a command, so a fleet
    /// that it refuses must not keep dialling, and one that lost it must not come back in step.
    pub async fn rest(&self, state: RedisState, attempts: u32) {
        let longest = if state == RedisState::Refused { LONGEST_REST_IF_REFUSED } else { LONGEST_REST };
        let rest = FIRST_REST.saturating_mul(1 << attempts.min(16)).min(longest);
        tokio::time::sleep(rest.mul_f64(0.5 + self.random.draw() / 2.0)).await;
    }

    /// Once for each turn for the worse, not once for each attempt.
    pub fn log_trouble(&self, before: RedisState, state: RedisState, why: &str) {
        if state > before {
            let level = if state == RedisState::Refused { Level::Error } else { Level::Warn };
            (self.context.log)(level, format!("{why}; calls go on without it, and herdgate keeps trying"));
        }
    }
}

pub(super) struct Client {
    pub settings: Arc<Settings>,
    routes: RwLock<Routes>,
    /// True once the first search for the primaries has ended, well or badly.
    searched: watch::Sender<bool>,
    /// Why there are no routes yet.
    search_condition: Mutex<(RedisState, Option<String>)>,
}

impl Client {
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

    /// Acts on a server's word that it is `read_only`, or that jobs belong `elsewhere`.
    pub fn follow(self: &Arc<Self>, read_only: bool, elsewhere: Vec<(Address, Job)>) {
        if read_only || elsewhere.iter().any(|(_, job)| !job.asking) {
            self.settings.look_again.notify_one();
        }
        let mut routes = self.routes.write().unwrap_or_else(PoisonError::into_inner);
        for (address, job) in elsewhere {
            match routes.closed {
                true => job.fail(StoreError::Unreachable),
                false => routes.node(&address, self).wire.send(job),
            }
        }
    }

    pub fn report_failed_search(&self, state: RedisState, why: String) {
        let (before, _) = std::mem::replace(&mut *lock(&self.search_condition), (state, Some(why.clone())));
        self.settings.log_trouble(before, state, &why);
        self.searched.send_replace(true);
    }

    pub fn condition(&self) -> (RedisState, Option<String>) {
        let worst = self.routes().primaries().map(Node::condition).max();
        worst.unwrap_or_else(|| lock(&self.search_condition).clone())
    }

    pub fn is_closed(&self) -> bool {
        self.routes().closed
    }

    fn routes(&self) -> RwLockReadGuard<'_, Routes> {
        self.routes.read().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Routes {
    /// Sorted by slot.
    shards: Vec<(u16, u16, Arc<Node>)>,
    /// The primaries, and servers that a redirect has led to.
    nodes: HashMap<Address, Arc<Node>>,
    closed: bool,
}

impl Routes {
    fn holder(&self, key: &[u8]) -> Option<&Arc<Node>> {
        if let [(0, LAST_SLOT, only)] = self.shards.as_slice() {
            return Some(only);
        }
        // Our keys have no braces, so the whole key is hashed.
        let slot = crc16::State::<crc16::XMODEM>::calculate(key) & LAST_SLOT;
        let (first, _, node) = self.shards.get(self.shards.partition_point(|(_, last, _)| *last < slot))?;
        (*first <= slot).then_some(node)
    }

    fn primaries(&self) -> impl Iterator<Item = &Node> {
        self.shards.iter().map(|(_, _, node)| &**node)
    }

    fn node(&mut self, address: &Address, client: &Arc<Client>) -> Arc<Node> {
        self.nodes.entry(address.clone()).or_insert_with(|| Node::open(address.clone(), client)).clone()
    }
}
