//! Waits until this process has heard of every invalidation of some keys that Redis has run so far.

use futures_util::future::try_join_all;
use tokio::sync::watch;

use super::{Fleet, scripts};
use crate::host::lock;

impl Fleet {
    /// Returns false if the bus has not run without a gap since `generation` began, or is too slow to tell.
    pub async fn wait_for_bus(&self, keys: &[&str], generation: u64) -> bool {
        let (token, (sender, mut received)) = (self.services.random.id(), watch::channel(0));
        {
            let mut waiting = lock(&self.echoes.0);
            waiting.retain(|_, count| !count.is_closed());
            waiting.insert(token, sender);
        }
        let text = token.to_string();
        let echo = |key: &&str| self.run(&scripts::ECHO, &[&self.names.of(key), text.as_bytes()]);
        if generation != self.bus.generation() || try_join_all(keys.iter().map(echo)).await.is_err() {
            return false;
        }
        let has_arrived = tokio::select! {
            biased;
            all = received.wait_for(|count| *count >= keys.len()) => all.is_ok(),
            () = self.services.runtime.sleep(self.timeout) => false,
        };
        // This process learns of its own writes from their replies, not from the bus.
        self.writes.wait_for_all().await;
        has_arrived && generation == self.bus.generation()
    }
}
