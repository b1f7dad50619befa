//! The checks that a result needs before it is stored, if it has parts or comes from an older snapshot.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::fleet::{Fleet, PartsStored};
use crate::validity::Parts;

/// What Redis has to confirm before one fetch's entries are committed. A batch's leaderships share it.
pub(crate) struct Verification {
    pub keys: Vec<Arc<str>>,
    pub variant: u64,
    /// The longest that one of the entries is kept.
    pub life: Duration,
    pub parts: Option<Arc<Parts>>,
    /// The moment at which the fetcher's snapshot began.
    pub snapshot: Option<u64>,
    pub outcome: OnceCell<PartsStored>,
}

impl Verification {
    pub async fn run(&self, fleet: &Arc<Fleet>) -> PartsStored {
        *self.outcome.get_or_init(|| self.run_once(fleet)).await
    }

    async fn run_once(&self, fleet: &Arc<Fleet>) -> PartsStored {
        if let Some(moment) = self.snapshot {
            // An invalidation from before the lease has not voided it, and may still be on the bus.
            let (keys, generation): (Vec<_>, _) =
                (self.keys.iter().map(|key| &**key).collect(), fleet.bus.generation());
            if fleet.bus.had_gap_since(moment) || !fleet.wait_for_bus(&keys, generation).await {
                return PartsStored::Outdated;
            }
        }
        let Some(parts) = &self.parts else { return PartsStored::Yes };
        let name =
            self.keys.iter().fold(fleet.field(self.variant), |seed, key| xxh3_64_with_seed(key.as_bytes(), seed));
        fleet.store_parts(parts, name, self.keys.len(), self.life).await
    }
}
