//! One Redis server: keeping a connection to it, and its breaker.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use log::Level;
use tokio::time::{Instant, sleep};

use super::RedisState;
use super::address::Address;
use super::client::{Client, Settings};
use super::connection::{Connection, Ending};
use super::pipeline::Pipeline;
use super::shared_connection::{SharedConnection, TICK};
use super::socket::{self, Handshake, NAPS};
use crate::host::{carried, lock};

/// A server that closes each connection at once is not dialled more often than this.
const SHORTEST_STAY: Duration = Duration::from_millis(50);
/// A name or a proxy may lead to the new primary next time. But one that stays read-only is left ever longer.
const LONGEST_READ_ONLY_STAY: Duration = Duration::from_secs(30);

type Condition = (RedisState, Option<String>);

/// Dropping it closes the connection, once what was sent has been answered.
pub(super) struct Node {
    pub address: Address,
    pub wire: Arc<SharedConnection>,
    condition: Arc<Mutex<Condition>>,
}

impl Node {
    pub fn open(address: Address, client: &Arc<Client>) -> Arc<Self> {
        let (wire, condition) =
            (SharedConnection::new(Arc::downgrade(client)), Arc::new(Mutex::new((RedisState::Connecting, None))));
        let supervisor = Supervisor {
            address: address.clone(),
            settings: client.settings.clone(),
            wire: wire.clone(),
            condition: condition.clone(),
        };
        client.settings.runtime.spawn(supervisor.run());
        Arc::new(Self { address, wire, condition })
    }

    pub fn condition(&self) -> Condition {
        lock(&self.condition).clone()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.wire.retire();
    }
}

/// The task that makes and watches a node's connections.
struct Supervisor {
    address: Address,
    settings: Arc<Settings>,
    wire: Arc<SharedConnection>,
    condition: Arc<Mutex<Condition>>,
}

impl Supervisor {
    async fn run(self) {
        let mut read_only_stay = Duration::ZERO;
        while let Some(connection) = self.connect().await {
            let (opened, pipeline) = (Instant::now(), Pipeline::new(&self.address, &self.settings));
            self.wire.connect(Connection::new(connection.into_stream(), pipeline, opened + read_only_stay));
            self.report(RedisState::Up, None);
            let ending = tokio::select! {
                biased;
                ending = poll_fn(|context| carried(|| self.wire.poll_carry(context)).0) => ending,
                () = self.stall() => Ending::Stalled,
            };
            let link = self.wire.disconnect();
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
            // Only now do the callers of unanswered commands hear of it.
            drop(link);
            self.settings.look_again.notify_one();
            tokio::time::sleep_until(opened + SHORTEST_STAY).await;
        }
    }

    /// `None` once the node has been dropped.
    async fn connect(&self) -> Option<Handshake> {
        let Self { settings, address, .. } = self;
        let mut attempts = 0;
        while !self.wire.is_retired() {
            let opening = Handshake::open(&settings.location, address, &settings.location.login);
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
                    let (state, why) = socket::diagnose(address, &error);
                    self.report(state, Some(why));
                    settings.rest(state, attempts).await;
                }
            }
            attempts = attempts.saturating_add(1);
        }
        None
    }

    /// Ticks while the connection is in use, and ends once it has been silent for `redis_timeout`.
    async fn stall(&self) {
        let (mut seen, mut silence) = (None, Duration::ZERO);
        while silence < self.settings.timeout {
            self.wire.used().await;
            let began = Instant::now();
            sleep(TICK).await;
            let progress = self.wire.tick();
            let is_silent = progress.is_some() && std::mem::replace(&mut seen, progress) == progress;
            let nap = began.elapsed().min(self.settings.timeout / NAPS);
            silence = if is_silent { silence + nap } else { Duration::ZERO };
        }
    }

    fn report_silence(&self) {
        let why =
            format!("Redis at {} did not answer within `redis_timeout` ({:?})", self.address, self.settings.timeout);
        self.report(RedisState::Down, Some(why));
    }

    fn report(&self, state: RedisState, why: Option<String>) {
        let (before, _) = std::mem::replace(&mut *lock(&self.condition), (state, why.clone()));
        self.wire.set_reachable(state < RedisState::Down);
        match why {
            Some(why) => self.settings.log_trouble(before, state, &why),
            None if before >= RedisState::Down => {
                (self.settings.context.log)(Level::Info, format!("Redis at {} answers again", self.address))
            }
            None => {}
        }
    }
}

/// An injected runtime may stop first, and no caller must wait for ever then.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.wire.set_reachable(false);
        drop(self.wire.disconnect());
    }
}
