//! Keeps the fleet's pauses in Redis, and this process's copy of them up to date.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::fleet::scripts::{self, micros, words};
use crate::fleet::{Fleet, RedisResult};
use crate::observe::Pause;

const ALL: &str = "*";
const NAME_PREFIX: &str = "=";

impl Fleet {
    /// Pauses the calls with a `name`, or all. A `duration` of zero ends the pause.
    pub async fn pause(&self, name: Option<&str>, duration: Duration) -> RedisResult<()> {
        self.exchange_pauses(&name.map_or(ALL.to_owned(), |name| [NAME_PREFIX, name].concat()), duration).await
    }

    pub async fn load_pauses(&self) {
        self.has_pauses.store(true, SeqCst);
        if self.exchange_pauses("", Duration::ZERO).await.is_err() {
            self.has_pauses.store(false, SeqCst);
        }
    }

    pub async fn load_pauses_if_missing(&self) {
        if !self.has_pauses.load(SeqCst) && self.store.is_reachable(&self.names.pauses) {
            self.load_pauses().await;
        }
    }

    async fn exchange_pauses(&self, target: &str, duration: Duration) -> RedisResult<()> {
        // Otherwise an older list could replace a newer one.
        let _one_at_a_time = self.pausing.lock().await;
        let duration = words([micros(duration)]);
        let arguments = [&self.names.pauses, target.as_bytes(), duration.trim_ascii()];
        let (mut reply, mut pauses) = (self.run(&scripts::PAUSE, &arguments).await?, Vec::new());
        while !reply.is_empty() {
            let name = reply.text()?.strip_prefix(NAME_PREFIX).map(str::to_owned);
            pauses.push(Pause { name, remaining: Duration::from_micros(reply.number()?) });
        }
        self.services.pauses.replace(pauses);
        Ok(())
    }
}
