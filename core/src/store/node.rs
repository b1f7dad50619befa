//! One Redis server: its connection, its queue and its breaker.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use log::Level;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

use super::address::Address;
use super::client::{Client, Settings};
use super::exchange::{Exchanges, Job};
use super::lines::Lines;
use super::socket::{self, Connection, NAPS};
use super::{RedisState, StoreError, Topology};
use crate::host::lock;

const JOBS_PER_EXCHANGE: usize = 512;
/// With more under way, commands wait here, where they can still be grouped.
const EXCHANGES_AT_ONCE: usize = 8;
/// A server that closes each connection at once is not dialled more often than this.
const SHORTEST_STAY: Duration = Duration::from_millis(50);
/// A name or a proxy may lead to the new primary next time. But one that stays read-only is left ever longer.
const LONGEST_READ_ONLY_STAY: Duration = Duration::from_secs(30);

/// Dropping it closes the connection, once what was sent has been answered.
pub(super) struct Node {
    pub address: Address,
    jobs: mpsc::UnboundedSender<Job>,
    breaker: Arc<Breaker>,
}

impl Node {
    pub fn open(address: Address, client: &Arc<Client>) -> Arc<Self> {
        let (jobs, queue) = mpsc::unbounded_channel();
        let breaker = Arc::new(Breaker {
            open: AtomicBool::new(false),
            condition: Mutex::new((RedisState::Connecting, None)),
            lines: Mutex::default(),
        });
        let keeper = Keeper {
            address: address.clone(),
            settings: client.settings.clone(),
            client: Arc::downgrade(client),
            breaker: breaker.clone(),
            queue,
        };
        client.settings.runtime.spawn(keeper.run());
        Arc::new(Self { address, jobs, breaker })
    }

    pub fn send(&self, job: Job) {
        if !self.is_reachable() {
            return job.fail(StoreError::Unreachable);
        }
        let _ = self.jobs.send(job);
    }

    pub fn lines(&self) -> Option<Arc<Lines>> {
        lock(&self.breaker.lines).clone()
    }

    pub fn is_reachable(&self) -> bool {
        !self.breaker.open.load(Relaxed)
    }

    pub fn condition(&self) -> (RedisState, Option<String>) {
        lock(&self.breaker.condition).clone()
    }
}

struct Breaker {
    open: AtomicBool,
    condition: Mutex<(RedisState, Option<String>)>,
    /// Only while the main connection is up, and has no TLS.
    lines: Mutex<Option<Arc<Lines>>>,
}

/// The task that owns a node's connection.
struct Keeper {
    address: Address,
    settings: Arc<Settings>,
    client: Weak<Client>,
    breaker: Arc<Breaker>,
    queue: mpsc::UnboundedReceiver<Job>,
}

enum Ending {
    Closed,
    Stalled,
    ReadOnly,
    Retired,
}

impl Keeper {
    async fn run(mut self) {
        let mut read_only_stay = Duration::ZERO;
        while let Some(connection) = self.connect().await {
            self.report(RedisState::Up, None);
            let opened = Instant::now();
            let ending = self.serve(connection, opened + read_only_stay).await;
            read_only_stay = match ending {
                Ending::Retired => return,
                Ending::ReadOnly => (read_only_stay * 2).clamp(10 * SHORTEST_STAY, LONGEST_READ_ONLY_STAY),
                Ending::Closed | Ending::Stalled => Duration::ZERO,
            };
            match ending {
                Ending::Stalled => self.report_silence(),
                // Commands may wait for the new connection: a server that drops idle ones is not down.
                _ => self.report(RedisState::Connecting, None),
            }
            (self.settings.context.on_break)();
            self.settings.look_again.notify_one();
            tokio::time::sleep_until(opened + SHORTEST_STAY).await;
        }
    }

    /// `None` once the node has been dropped.
    async fn connect(&mut self) -> Option<Connection> {
        let (settings, address) = (self.settings.clone(), self.address.clone());
        let mut attempts = 0;
        while !self.queue.is_closed() {
            let opening = Connection::open(&settings.location, &address, &settings.location.login);
            let mut opening = pin!(socket::patiently(settings.timeout, opening));
            let opened = tokio::select! {
                biased;
                opened = &mut opening => opened,
                () = socket::silence(&settings.runtime, settings.timeout) => {
                    self.report_silence();
                    opening.await
                }
            };
            match opened {
                Ok(connection) => return Some(connection),
                Err(error) => {
                    let (state, why) = socket::diagnose(&address, &error);
                    self.report(state, Some(why));
                    settings.rest(state, attempts).await;
                }
            }
            self.turn_away_queued();
            attempts = attempts.saturating_add(1);
        }
        None
    }

    async fn serve(
        &mut self,
        Connection { commands, mut driver, progress }: Connection,
        stay_until: Instant,
    ) -> Ending {
        let settings = &self.settings;
        let exchanges = Exchanges {
            connection: commands,
            address: &self.address,
            client: &self.client,
            sender: &settings.context.sender,
            is_cluster: settings.location.topology == Topology::Cluster,
            sent: Mutex::default(),
            read_only: Notify::new(),
        };
        let mut under_way = FuturesUnordered::new();
        let mut nap = pin!(sleep(Duration::ZERO));
        let (mut seen, mut silent_naps, mut ending) = (0, 0, None);
        loop {
            if let Some(ending) = ending.take_if(|_| under_way.is_empty()) {
                return ending;
            }
            let mut jobs = Vec::new();
            tokio::select! {
                biased;
                Some(()) = under_way.next() => {}
                () = &mut driver => {
                    // Answers that came just before the end are still good.
                    while let Some(Some(())) = futures_util::FutureExt::now_or_never(under_way.next()) {}
                    return Ending::Closed;
                }
                () = &mut nap, if !under_way.is_empty() => {
                    let now = progress.load(Relaxed);
                    silent_naps = if std::mem::replace(&mut seen, now) == now { silent_naps + 1 } else { 0 };
                    if silent_naps == NAPS {
                        return Ending::Stalled;
                    }
                    nap.as_mut().reset(Instant::now() + settings.timeout / NAPS);
                }
                () = exchanges.read_only.notified() => {
                    settings.look_again.notify_one();
                    ending = ending.or((Instant::now() >= stay_until).then_some(Ending::ReadOnly));
                }
                count = self.queue.recv_many(&mut jobs, JOBS_PER_EXCHANGE), if ending.is_none() && under_way.len() < EXCHANGES_AT_ONCE => {
                    if under_way.is_empty() {
                        (seen, silent_naps) = (progress.load(Relaxed), 0);
                        nap.as_mut().reset(Instant::now() + settings.timeout / NAPS);
                    }
                    match count {
                        0 => ending = Some(Ending::Retired),
                        _ => under_way.push(exchanges.exchange(jobs)),
                    }
                }
            }
        }
    }

    fn report_silence(&mut self) {
        let why =
            format!("Redis at {} did not answer within `redis_timeout` ({:?})", self.address, self.settings.timeout);
        self.report(RedisState::Down, Some(why));
    }

    fn report(&mut self, state: RedisState, why: Option<String>) {
        let (before, _) = std::mem::replace(&mut *lock(&self.breaker.condition), (state, why.clone()));
        self.breaker.open.store(state >= RedisState::Down, Relaxed);
        let has_lines = state == RedisState::Up && self.settings.location.tls.is_none();
        *lock(&self.breaker.lines) = has_lines.then(Arc::default);
        match why {
            Some(why) => {
                self.turn_away_queued();
                self.settings.log_trouble(before, state, &why);
            }
            None if before >= RedisState::Down => {
                (self.settings.context.log)(Level::Info, format!("Redis at {} answers again", self.address))
            }
            None => {}
        }
    }

    fn turn_away_queued(&mut self) {
        while let Ok(job) = self.queue.try_recv() {
            job.fail(StoreError::Unreachable);
        }
    }
}
