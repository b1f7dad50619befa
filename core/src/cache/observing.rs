//! What a cache tells about itself.

use std::time::Duration;

use log::Level;

use super::view::Cache;
use crate::entry::Entry;
use crate::host::Log;
use crate::observe::{NameStats, Pause, Stats};
use crate::policy;
use crate::store::RedisState;
use crate::time::FOREVER;

/// The state of a cache's link to Redis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// The state of the worst connection.
    pub redis: RedisState,
    /// Whether other processes' invalidations are proven to arrive. If not, memory is checked against Redis.
    pub bus_alive: bool,
    /// Invalidations that Redis has yet to confirm.
    pub queued_invalidations: usize,
    /// What is wrong, or the last command that Redis refused. It holds no secret.
    pub error: Option<String>,
    /// Whether the cache was closed.
    pub closed: bool,
    /// The pauses that are in force. They do not count against [`is_ok`](Self::is_ok), or a load balancer
    /// would take out the whole fleet.
    pub pauses: Vec<Pause>,
}

impl Health {
    /// Whether every promise holds in full. Read-through calls work either way, until the cache is closed.
    pub fn is_ok(&self) -> bool {
        let is_connected = self.redis == RedisState::None || (self.redis == RedisState::Up && self.bus_alive);
        is_connected && self.queued_invalidations == 0 && self.error.is_none() && !self.closed
    }
}

impl Cache {
    /// Returns this process's figures, for all views.
    pub fn stats(&self) -> Stats {
        self.shared.started().map(|engine| engine.stats()).unwrap_or_default()
    }

    /// Returns this process's figures for each `name` that has had a call.
    pub fn stats_by_name(&self) -> Vec<NameStats> {
        self.shared.started().map(|engine| engine.services.by_name.read()).unwrap_or_default()
    }

    /// Returns the `name` of this view's calls.
    pub fn name(&self) -> &str {
        &self.rules.name.text
    }

    /// Counts a request that a cached route could not take through the cache, such as a signed-in visitor's.
    pub fn count_bypass(&self) {
        self.shared.engine().ok().inspect(|engine| engine.counters(&self.rules).caller_bypasses.add(1));
    }

    /// Returns the state as last seen, and never waits. It begins to connect, if no call has yet.
    pub fn health(&self) -> Health {
        let without_redis = Health {
            redis: RedisState::None,
            bus_alive: false,
            queued_invalidations: 0,
            error: None,
            closed: self.shared.is_closed(),
            pauses: self.shared.started().map(|engine| engine.services.pauses.list()).unwrap_or_default(),
        };
        let Some(fleet) = self.shared.engine().ok().and_then(|engine| engine.fleet()) else { return without_redis };
        let (redis, error) = fleet.condition();
        Health {
            redis,
            error,
            bus_alive: fleet.bus.is_alive(self.shared.clock.now()),
            queued_invalidations: fleet.outbox.unconfirmed(),
            ..without_redis
        }
    }

    /// Whether [`take_logs`](Self::take_logs) has anything. It takes no lock.
    pub fn has_logs(&self) -> bool {
        self.shared.started().is_some_and(|engine| engine.services.logs.any())
    }

    /// Returns the lines since the last call, if the cache was made with [`on_log`](crate::Environment::on_log).
    pub fn take_logs(&self) -> Vec<Log> {
        self.shared.started().map(|engine| engine.services.logs.take()).unwrap_or_default()
    }

    /// Adds a binding's line to the cache's log.
    pub fn log(&self, level: Level, message: impl Into<String>) {
        self.shared.started().inspect(|engine| engine.services.logs.write(level, message.into()));
    }

    /// Returns the time since the entry was stored.
    pub fn age(&self, entry: &Entry) -> Duration {
        self.shared.clock.now().since(entry.0.born)
    }

    /// Returns how much longer the entry is fresh for this view, or `None` if forever.
    pub fn remaining(&self, entry: &Entry) -> Option<Duration> {
        Some(policy::expiry(&entry.0, &self.rules).since(self.shared.clock.now())).filter(|left| *left != FOREVER)
    }

    /// Returns how long the entry has been stale for this view, or `None` if it is fresh.
    pub(crate) fn stale_for(&self, entry: &Entry) -> Option<Duration> {
        let (now, expiry) = (self.shared.clock.now(), policy::expiry(&entry.0, &self.rules));
        (now >= expiry).then(|| now.since(expiry))
    }

    pub(crate) fn shows_key(&self) -> bool {
        self.shared.config.show_key
    }

    /// Ages the memory tier by `duration`, for tests. Redis keeps its own time.
    pub fn advance_clock(&self, duration: Duration) {
        self.shared.clock.advance(duration);
        self.shared.revisions.bump_global();
    }
}
