//! Waits until this process has heard of every invalidation that Redis has run so far.

use futures_util::future::try_join_all;

use crate::fleet::names::Name;
use crate::fleet::{Fleet, scripts};

impl Fleet {
    /// Waits for the invalidations of these keys. Returns false if the bus has not run without a gap since
    /// `generation` began, or is too slow to tell.
    pub async fn wait_for_bus(&self, keys: &[&str], generation: u64) -> bool {
        self.echo(keys.iter().map(|key| self.names.of(key)).collect(), generation).await
    }

    /// Does a `wait_for_bus` for all keys and tags.
    pub async fn wait_for_whole_bus(&self, generation: u64) -> bool {
        self.echo(self.one_name_per_server(), generation).await
    }

    async fn echo(&self, names: Vec<Name>, generation: u64) -> bool {
        let token = self.services.random.id();
        let (mut received, text) = (self.echoes.expect(token), token.to_string());
        let echo = |name: &Name| self.run(&scripts::ECHO, &[name, text.as_bytes()]);
        if generation != self.bus.generation() || try_join_all(names.iter().map(echo)).await.is_err() {
            return false;
        }
        let has_arrived = tokio::select! {
            biased;
            all = received.wait_for(|count| *count >= names.len()) => all.is_ok(),
            () = self.services.runtime.sleep(self.timeout) => false,
        };
        // This process learns of its own writes from their replies, not from the bus.
        self.writes.wait_for_all().await;
        has_arrived && generation == self.bus.generation()
    }
}
