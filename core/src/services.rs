use std::sync::Arc;

use crate::host::{CacheClock, Logs, Random, Runtime};
use crate::stats::Counters;

/// What every part of a cache is handed, so that none reaches for a clock or a generator of its own.
pub(crate) struct Services {
    pub clock: Arc<CacheClock>,
    pub random: Random,
    pub runtime: Runtime,
    pub logs: Logs,
    pub counters: Arc<Counters>,
}
