//! Keeps keys that are read only once from pushing out those that are in use, as they would in a plain LRU.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::host::lock;

/// A fetched key has until this part of the capacity has been fetched after it, to be read again.
const PROBATION_PER_CAPACITY: u64 = 4;

/// The keys that were fetched last, oldest first.
pub(super) struct Probation {
    /// The number is the sum of the keys' weights.
    queue: Mutex<(VecDeque<Newcomer>, u64)>,
    capacity: u64,
}

pub(super) struct Newcomer {
    pub key: Arc<str>,
    pub weight: u64,
    /// This is gone once the key has left the tier.
    pub is_used: Weak<AtomicBool>,
}

impl Probation {
    pub fn new(tier_capacity: u64) -> Self {
        Self { queue: Mutex::default(), capacity: tier_capacity / PROBATION_PER_CAPACITY }
    }

    /// Adds a key, and returns the older ones whose probation ends unused.
    pub fn admit(&self, newcomer: Newcomer) -> Vec<Arc<str>> {
        let (queue, weight) = &mut *lock(&self.queue);
        let mut unused = Vec::new();
        while *weight + newcomer.weight > self.capacity
            && let Some(oldest) = queue.pop_front()
        {
            *weight -= oldest.weight;
            if oldest.is_used.upgrade().is_some_and(|is_used| !is_used.load(Relaxed)) {
                unused.push(oldest.key);
            }
        }
        *weight += newcomer.weight;
        queue.push_back(newcomer);
        unused
    }
}
