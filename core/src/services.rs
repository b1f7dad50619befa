//! The clock, randomness, runtime, log and counters of one cache.

use std::sync::Arc;

use crate::host::{CacheClock, Logs, Random, Runtime};
use crate::observe::{Counters, CountersByName, Pauses, Sampler};

/// Every part of a cache is given these, so that none uses a clock or a generator of its own.
pub(crate) struct Services {
    pub clock: Arc<CacheClock>,
    pub random: Random,
    pub runtime: Runtime,
    pub logs: Logs,
    /// These count what belongs to no call.
    pub counters: Arc<Counters>,
    pub by_name: CountersByName,
    pub pauses: Pauses,
    pub sampler: Sampler,
}
