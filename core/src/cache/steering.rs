//! What an operator does to a whole fleet: pause it, and watch it.

use std::sync::Arc;
use std::time::Duration;

use super::view::Cache;
use crate::engine::unconfirmed;
use crate::error::{Error, Result};
use crate::fleet::{Fleet, RedisResult};
use crate::host::Pending;
use crate::limits;
use crate::observe::Activity;

/// A pause that somebody forgets must not last for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 86_400);

impl Cache {
    /// Sends the read-through calls with this `name`, or all, to the origin for `duration`. That holds in every
    /// process of the fleet, and in those that start meanwhile. It fails if Redis does not confirm.
    ///
    /// Paused calls store nothing. They still coalesce within a process, and keep to the limits on fetches.
    /// Plain operations and invalidations go on as before.
    pub fn pause(&self, name: Option<&str>, duration: Duration) -> Pending<()> {
        if duration < Duration::from_millis(1) || duration > LONGEST_PAUSE {
            return Pending::ready(Err(Error::option("a pause's `duration` must be between 1 ms and 7 days")));
        }
        self.set_pause("pause", name, duration)
    }

    /// Ends the pause of one `name`, or else every pause.
    pub fn resume(&self, name: Option<&str>) -> Pending<()> {
        self.set_pause("resume", name, Duration::ZERO)
    }

    /// Whether this view's read-through calls are paused, as far as this process knows.
    pub fn is_paused(&self) -> bool {
        self.shared.started().is_some_and(|engine| engine.services.pauses.covers(&self.rules.name.text))
    }

    /// Asks the fleet's other processes what they have done since the last call, and waits a second for their
    /// reports. They keep samples only for three seconds after a call, so the first one brings no rates.
    pub fn activity(&self) -> Pending<Activity> {
        self.ask_fleet("activity", async |fleet| fleet.gather_activity().await)
    }

    /// Returns the `INFO` text of each of Redis's primaries.
    pub fn server_info(&self) -> Pending<Vec<String>> {
        self.ask_fleet("INFO", async |fleet| fleet.server_info().await)
    }

    fn set_pause(&self, operation: &'static str, name: Option<&str>, duration: Duration) -> Pending<()> {
        let checked = name.map_or(Ok(()), |name| limits::check_name("name", name));
        let name = name.map(str::to_owned);
        match checked.and_then(|()| self.shared.engine()) {
            Ok(engine) if engine.fleet().is_none() => {
                engine.services.pauses.set(name, duration);
                Pending::ready(Ok(()))
            }
            Ok(_) => self.ask_fleet(operation, async move |fleet| fleet.pause(name.as_deref(), duration).await),
            Err(error) => Pending::ready(Err(error)),
        }
    }

    fn ask_fleet<T: Send + 'static, F: Future<Output = RedisResult<T>> + Send>(
        &self,
        operation: &'static str,
        ask: impl FnOnce(Arc<Fleet>) -> F + Send + 'static,
    ) -> Pending<T> {
        let start = || -> Result<_> {
            let engine = self.shared.engine()?;
            let fleet = engine.fleet().cloned().ok_or_else(|| Error::option(format!("{operation} needs `redis`")))?;
            Ok(Pending::detached(&engine.services.runtime, async move {
                fleet.prepare().await;
                ask(fleet.clone()).await.map_err(|error| unconfirmed(&fleet, operation, &error))
            }))
        };
        start().unwrap_or_else(|error| Pending::ready(Err(error)))
    }
}
