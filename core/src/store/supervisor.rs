//! Keeps a node connected, and opens its breaker when the server does not answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use log::Level;
use tokio::time::{Instant, sleep};

use super::connect::{Handshake, diagnose, with_connect_timeout};
use super::connection::{Connection, Ending};
use super::interface::RedisState;
use super::node::Node;
use super::pipeline::Pipeline;
use super::queue::Queue;
use super::settings::Settings;
use crate::host::{SLEEP_SLICES, TICK};

/// A server that closes each connection at once is not dialled more often than this.
const SHORTEST_STAY: Duration = Duration::from_millis(50);
/// A name or a proxy may lead to the new primary next time. But one that stays read-only is left ever longer.
const LONGEST_READ_ONLY_STAY: Duration = Duration::from_secs(30);

pub(super) struct Supervisor {
    pub node: Arc<Node>,
    pub settings: Arc<Settings>,
}

impl Supervisor {
    pub async fn run(self) {
        let mut read_only_stay = Duration::ZERO;
        while let Some(handshake) = self.connect().await {
            let (opened, pipeline) = (Instant::now(), Pipeline::new(&self.node.address, &self.settings));
            let connection = Connection::new(handshake.into_stream(), pipeline, opened + read_only_stay);
            self.node.connection.with(|queue| queue.connection = Some(connection));
            self.report(RedisState::Up, None);
            let ending = tokio::select! {
                biased;
                ending = self.node.connection.run() => ending,
                () = self.stall() => Ending::Stalled,
            };
            let connection = self.node.connection.reclaim(|queue| queue.connection.take());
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
            drop(connection);
            self.settings.rediscover.notify_one();
            tokio::time::sleep_until(opened + SHORTEST_STAY).await;
        }
    }

    /// `None` once the node has been dropped.
    async fn connect(&self) -> Option<Handshake> {
        let (settings, address) = (&self.settings, &self.node.address);
        let mut attempts = 0;
        while !self.node.connection.with(|queue| queue.is_retired) {
            let opening = Handshake::open(&settings.location, address, &settings.location.login);
            let mut opening = pin!(with_connect_timeout(settings.timeout, opening));
            let opened = tokio::select! {
                biased;
                opened = &mut opening => opened,
                () = settings.runtime.sleep_while_running(settings.timeout) => {
                    self.report_silence();
                    opening.await
                }
            };
            match opened {
                Ok(connection) => return Some(connection),
                Err(error) => {
                    let (state, why) = diagnose(address, &error);
                    self.report(state, Some(why));
                    settings.back_off(state, attempts).await;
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
            self.node.connection.wait_for_use().await;
            let began = Instant::now();
            sleep(TICK).await;
            if self.node.connection.tick() {
                self.node.connection.with(Queue::shrink);
            }
            let progress = self.node.connection.with(|queue| queue.progress());
            let is_silent = progress.is_some() && std::mem::replace(&mut seen, progress) == progress;
            let slice = began.elapsed().min(self.settings.timeout / SLEEP_SLICES);
            silence = if is_silent { silence + slice } else { Duration::ZERO };
        }
    }

    fn report_silence(&self) {
        let why = format!(
            "Redis at {} did not answer within `redis_timeout` ({:?})",
            self.node.address, self.settings.timeout
        );
        self.report(RedisState::Down, Some(why));
    }

    fn report(&self, state: RedisState, why: Option<String>) {
        let before = self.node.set_condition((state, why.clone()));
        match why {
            Some(why) => self.settings.log_trouble(before, state, &why),
            None if before >= RedisState::Down => {
                (self.settings.context.log)(Level::Info, format!("Redis at {} answers again", self.node.address))
            }
            None => {}
        }
    }
}

/// An injected runtime may stop first, and no caller must wait for ever then.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.node.set_condition((RedisState::Down, None));
        drop(self.node.connection.reclaim(|queue| queue.connection.take()));
    }
}
