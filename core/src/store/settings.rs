//! What all of a store's tasks share.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use log::Level;
use tokio::sync::Notify;

use super::interface::{RedisState, StoreContext};
use super::logins::Logins;
use super::url::Location;
use crate::host::{Random, Runtime};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF_IF_TURNED_AWAY: Duration = Duration::from_secs(5);

/// A connection's state, and the cause if it is bad.
pub(super) type Condition = (RedisState, Option<String>);

pub(super) struct Settings {
    pub location: Location,
    pub logins: Logins,
    pub timeout: Duration,
    /// This is the cache's default for the option `wait`.
    pub wait: Duration,
    pub runtime: Runtime,
    pub context: StoreContext,
    /// Any sign that the primaries have changed notifies this.
    pub rediscover: Notify,
    /// True once a server has answered, which proves that the URL is right about TLS.
    pub has_had_reply: AtomicBool,
    random: Random,
}

impl Settings {
    pub fn new(location: Location, timeout: Duration, wait: Duration, runtime: Runtime, context: StoreContext) -> Self {
        Self {
            logins: Logins::new(location.login_source.clone(), location.login.clone(), runtime.clone()),
            location,
            timeout,
            wait,
            runtime,
            context,
            rediscover: Notify::new(),
            has_had_reply: AtomicBool::new(false),
            random: Random::new(None),
        }
    }

    /// Sleeps before another attempt. A handshake costs Redis far more than a command, so a fleet
    /// that it has turned away must not keep dialling.
    pub async fn back_off(&self, was_turned_away: bool, attempts: u32) {
        let longest = if was_turned_away { LONGEST_BACKOFF_IF_TURNED_AWAY } else { LONGEST_BACKOFF };
        tokio::time::sleep(self.jittered(FIRST_BACKOFF.saturating_mul(1 << attempts.min(16)).min(longest))).await;
    }

    /// Sleeps before a lost connection is replaced, so that a fleet does not come back in step. Calls may be
    /// waiting, so this is well within `redis_timeout`.
    pub async fn wait_before_reconnect(&self) {
        tokio::time::sleep((self.timeout.min(LONGEST_BACKOFF) / 2).mul_f64(self.random.draw())).await;
    }

    /// Returns a random duration between half of `longest` and all of it.
    pub fn jittered(&self, longest: Duration) -> Duration {
        longest.mul_f64(0.5 + self.random.draw() / 2.0)
    }

    pub fn log(&self, level: Level, message: String) {
        (self.context.log)(level, message);
    }

    /// Logs a state that is worse than the one `before`, and so not each failed attempt.
    pub fn log_trouble(&self, before: RedisState, state: RedisState, why: &str) {
        if state > before {
            let level = if state == RedisState::Refused { Level::Error } else { Level::Warn };
            self.log(level, format!("{why}; calls go on without Redis, and herdgate keeps trying"));
        }
    }
}
