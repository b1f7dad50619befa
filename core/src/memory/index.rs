use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::Resident;
use crate::host::interleaved::{Mutex, MutexGuard, lock};

const SHARDS: usize = 64;

/// All of a key's variants, so that one removal invalidates the key.
pub(crate) type Variants = Arc<[Resident]>;

type Shard = HashMap<Arc<str>, Variants>;

/// What moka holds, where it can be looked at. moka has no peek: its `get` is slow, and counts as a use.
pub(super) struct Index {
    shards: Box<[Mutex<Shard>]>,
    hasher: RandomState,
}

impl Index {
    pub fn new() -> Self {
        Self { shards: (0..SHARDS).map(|_| Mutex::default()).collect(), hasher: RandomState::default() }
    }

    /// Nothing else may be locked or called while this is held.
    pub fn shard(&self, key: &str) -> MutexGuard<'_, Shard> {
        lock(&self.shards[self.hasher.hash_one(key) as usize % SHARDS])
    }

    /// Removes the key, unless it has been written again since `evicted` was.
    pub fn forget(&self, key: &str, evicted: &Variants) -> bool {
        let mut shard = self.shard(key);
        shard.get(key).is_some_and(|current| Arc::ptr_eq(current, evicted)) && shard.remove(key).is_some()
    }

    pub fn keys(&self) -> Vec<Arc<str>> {
        self.shards.iter().flat_map(|shard| lock(shard).keys().cloned().collect::<Vec<_>>()).collect()
    }
}
