//! What all of a store's tasks share.

use std::time::Duration;

use log::Level;
use tokio::sync::Notify;

use super::interface::{RedisState, StoreContext};
use super::url::Location;
use crate::host::{Random, Runtime};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF_IF_REFUSED: Duration = Duration::from_secs(5);

/// A connection's state, and the cause if it is bad.
pub(super) type Condition = (RedisState, Option<String>);

pub(super) struct Settings {
    pub location: Location,
    pub timeout: Duration,
    pub runtime: Runtime,
    pub context: StoreContext,
    /// Any sign that the primaries have changed notifies this.
    pub rediscover: Notify,
    random: Random,
}

impl Settings {
    pub fn new(location: Location, timeout: Duration, runtime: Runtime, context: StoreContext) -> Self {
        Self { location, timeout, runtime, context, rediscover: Notify::new(), random: Random::new(None) }
    }

    /// Sleeps before another attempt. A handshake costs Redis far more than a command, so a fleet
    /// that it refuses must not keep dialling, and one that lost it must not come back in step.
    pub async fn back_off(&self, state: RedisState, attempts: u32) {
        let longest = if state == RedisState::Refused { LONGEST_BACKOFF_IF_REFUSED } else { LONGEST_BACKOFF };
        let backoff = FIRST_BACKOFF.saturating_mul(1 << attempts.min(16)).min(longest);
        tokio::time::sleep(backoff.mul_f64(0.5 + self.random.draw() / 2.0)).await;
    }

    /// Logs a state that is worse than the one `before`, and so not each failed attempt.
    pub fn log_trouble(&self, before: RedisState, state: RedisState, why: &str) {
        if state > before {
            let level = if state == RedisState::Refused { Level::Error } else { Level::Warn };
            (self.context.log)(level, format!("{why}; calls go on without it, and herdgate keeps trying"));
        }
    }
}
