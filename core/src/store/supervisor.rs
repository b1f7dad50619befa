//! Keeps a node connected and logged in, and opens its breaker when the server does not answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use log::Level;
use redis::{Cmd, Value};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::connect::{Handshake, Trouble, auth_command, probe, without_arguments};
use super::connection::{Connection, Ending};
use super::interface::RedisState;
use super::node::Node;
use super::pipeline::{KeysPerCall, Pipeline};
use super::queue::Queue;
use super::settings::Settings;
use super::silence::{SilenceLimit, longest_silence};
use crate::host::{SLEEP_SLICES, TICK};
use crate::options::Login;

/// A server that closes each connection at once is not dialled more often than this.
const SHORTEST_STAY: Duration = Duration::from_millis(50);
/// An idle connection is pinged, or a server's `timeout` would close it. The ledger's server gets heartbeats instead.
const KEEPALIVE: Duration = Duration::from_secs(2);
const LOGIN_RETRY: Duration = Duration::from_secs(5);

pub(super) struct Supervisor {
    pub node: Arc<Node>,
    pub settings: Arc<Settings>,
}

impl Supervisor {
    pub async fn run(self) {
        let mut limit = SilenceLimit::new(self.settings.timeout, self.settings.wait, Instant::now());
        while let Some((handshake, keys_per_call)) = self.connect(&mut limit).await {
            let (opened, login) = (Instant::now(), handshake.login.clone());
            let pipeline = Pipeline::new(&self.node.address, &self.settings.context.sender, keys_per_call);
            let connection = Connection::new(handshake.into_stream(), pipeline);
            self.node.connection.with(|queue| queue.connection = Some(connection));
            self.report_up();
            let ending = tokio::select! {
                biased;
                ending = self.node.connection.run() => ending,
                () = self.watch(&mut limit) => Ending::Stalled,
                () = self.follow_logins(login) => Ending::Closed,
            };
            let connection = self.node.connection.reclaim(|queue| queue.connection.take());
            match ending {
                Ending::Retired => return,
                Ending::Stalled => self.report_silence(),
                // Commands may wait for the new connection: a server that has closed one is not down.
                _ if self.node.is_reachable() => drop(self.node.set_condition((RedisState::Connecting, None))),
                _ => {}
            }
            self.note_break(connection);
            sleep_until(opened + SHORTEST_STAY).await;
            self.settings.wait_before_reconnect().await;
        }
    }

    /// Returns `None` once the node has been retired.
    async fn connect(&self, limit: &mut SilenceLimit) -> Option<(Handshake, KeysPerCall)> {
        let (settings, mut attempts) = (&*self.settings, 0);
        while !self.node.connection.with(|queue| queue.is_retired) {
            let has_failed_before = attempts > 0;
            let mut opening = pin!(async {
                let mut handshake = Handshake::open(settings, &self.node.address).await?;
                let keys_per_call = probe(&mut handshake, settings, has_failed_before).await?;
                Ok::<_, Trouble>((handshake, keys_per_call))
            });
            let opened = tokio::select! {
                biased;
                opened = &mut opening => opened,
                () = settings.runtime.sleep_while_running(limit.at(Instant::now())) => {
                    self.report_silence();
                    opening.await
                }
            };
            match opened {
                Ok((handshake, keys_per_call)) => {
                    limit.note_reply(handshake.slowest_reply, Instant::now());
                    return Some((handshake, keys_per_call));
                }
                Err(trouble) => {
                    let was_turned_away = trouble.was_turned_away();
                    self.report(trouble);
                    settings.back_off(was_turned_away, attempts).await;
                }
            }
            attempts = attempts.saturating_add(1);
        }
        None
    }

    /// Opens the breaker while the server is silent for too long, and ends when the connection is not worth keeping.
    ///
    /// The connection outlasts the breaker's opening, since a server that is only busy answers on it soonest, and
    /// needs new handshakes least.
    async fn watch(&self, limit: &mut SilenceLimit) {
        let (mut last_progress, mut silence) = (None, Duration::ZERO);
        // This is set while the breaker is open.
        let mut give_up_at = None;
        loop {
            let (elapsed, progress) = self.tick().await;
            if progress.is_none() || progress != last_progress {
                limit.note_reply(silence, Instant::now());
                (last_progress, silence) = (progress, Duration::ZERO);
                if give_up_at.take().is_some() {
                    self.report_up();
                }
                continue;
            }
            silence += elapsed.min(self.settings.timeout / SLEEP_SLICES);
            if silence < self.settings.timeout {
                continue;
            }
            // A busy server's kernel still acknowledges what it is sent.
            if self.node.connection.with(Queue::is_losing_packets) || give_up_at.is_some_and(|end| silence >= end) {
                return;
            }
            if give_up_at.is_none() && silence >= limit.at(Instant::now()) {
                give_up_at = Some(silence + self.settings.jittered(longest_silence(self.settings.timeout)));
                self.report_silence();
                self.note_break(self.node.connection.with(Queue::abandon_sent));
            }
        }
    }

    /// Waits for the connection's next tick. Returns the time that the tick took, and the connection's progress.
    async fn tick(&self) -> (Duration, Option<u64>) {
        let connection = &self.node.connection;
        if timeout(KEEPALIVE, connection.wait_for_use()).await.is_err() {
            drop(self.send_control(&redis::cmd("PING")));
        }
        let began = Instant::now();
        sleep(TICK).await;
        if connection.tick() {
            connection.with(Queue::shrink);
        }
        (began.elapsed(), connection.with(|queue| queue.progress()))
    }

    /// Logs in again on the open connection whenever the login changes. It ends only if the connection has.
    async fn follow_logins(&self, mut current: Login) {
        let (logins, mut has_logged) = (&self.settings.logins, false);
        loop {
            logins.accepted.send_replace(current.clone());
            let next = logins.next_after(&current).await;
            let Ok(reply) = self.send_control(&auth_command(&next)).await else { return };
            let Err(error) = reply.extract_error() else {
                (current, has_logged) = (next, false);
                continue;
            };
            if !std::mem::replace(&mut has_logged, true) {
                let (address, source) = (&self.node.address, logins.source_name());
                let error = without_arguments(&error.to_string());
                let message = format!(
                    "Redis at {address} refused the new login from {source} ({error}); herdgate keeps the one \
                     before, and tries again"
                );
                self.settings.log(Level::Error, message);
            }
            sleep(LOGIN_RETRY).await;
        }
    }

    fn send_control(&self, command: &Cmd) -> oneshot::Receiver<Value> {
        let (answer, answered) = oneshot::channel();
        self.node.connection.enqueue(|queue| {
            if let Some(connection) = &mut queue.connection {
                connection.push_control(command, answer);
            }
            true
        });
        answered
    }

    /// Tells the cache that commands were lost. Only then do their callers hear of it, as `unanswered` is dropped.
    fn note_break(&self, unanswered: impl Sized) {
        (self.settings.context.on_break)();
        drop(unanswered);
        self.settings.rediscover.notify_one();
    }

    fn report_up(&self) {
        if self.node.set_condition((RedisState::Up, None)) >= RedisState::Down {
            self.settings.log(Level::Info, format!("Redis at {} answers again", self.node.address));
        }
    }

    fn report_silence(&self) {
        let Settings { logins, timeout, .. } = &*self.settings;
        // A refusal that takes long to confirm is still the better explanation.
        if self.node.condition().0 == RedisState::Refused {
            return;
        }
        let who =
            if logins.is_awaited() { logins.source_name().into() } else { format!("Redis at {}", self.node.address) };
        self.report(Trouble::down(format!("{who} did not answer within `redis_timeout` ({timeout:?})")));
    }

    fn report(&self, Trouble { state, why }: Trouble) {
        let before = self.node.set_condition((state, Some(why.clone())));
        self.settings.log_trouble(before, state, &why);
    }
}

/// An injected runtime may stop first, and no caller must wait for ever then.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.node.set_condition((RedisState::Down, None));
        drop(self.node.connection.reclaim(|queue| queue.connection.take()));
    }
}
