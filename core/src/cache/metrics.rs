//! The metrics that every binding exports, so that one dashboard serves them all.

use super::observing::Health;
use super::view::Cache;
use crate::store::RedisState;

/// One series of a cache. An exporter adds the label `cache`, and never one for a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    /// The name is the same in OpenTelemetry and Prometheus, which adds `_total` to a counter's.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// Whether it only grows; otherwise it is a gauge. Both add up over processes.
    pub is_counter: bool,
    /// A label's name and value, where several series share a name.
    pub label: Option<(&'static str, &'static str)>,
    /// The reading, for this process.
    pub value: f64,
}

impl Cache {
    /// Returns [`stats`](Self::stats) and the breaker's state, always as the same series in the same order.
    pub fn metrics(&self) -> Vec<Metric> {
        let counter =
            |name, help, value: u64| Metric { name, help, is_counter: true, label: None, value: value as f64 };
        let gauge = |name, help, value| Metric { is_counter: false, ..counter(name, help, value) };
        let hits = |tier, value| Metric {
            label: Some(("tier", tier)),
            ..counter("herdgate_hits", "Reads answered by a tier", value)
        };
        let stats = self.stats();
        // A scrape must not be what connects a prefork server's master.
        let health = self.shared.started().map(|_| self.health()).filter(|health| health.redis != RedisState::None);
        let is = |holds: fn(&Health) -> bool| health.as_ref().is_some_and(holds).into();
        vec![
            hits("memory", stats.memory_hits),
            hits("redis", stats.redis_hits),
            counter("herdgate_misses", "Reads that found no value", stats.misses),
            counter("herdgate_coalesced", "Misses that waited for another caller's fetch", stats.coalesced),
            counter("herdgate_fetches", "Fetcher runs", stats.fetches),
            Metric {
                value: stats.fetch_micros as f64 / 1e6,
                ..counter("herdgate_fetch_seconds", "Time that fetches took", 0)
            },
            counter("herdgate_fetch_errors", "Fetches that failed", stats.fetch_errors),
            counter("herdgate_fetch_timeouts", "Fetches that outlasted their timeout", stats.fetch_timeouts),
            counter("herdgate_early_refreshes", "Keys refreshed before they expired", stats.early_refreshes),
            counter("herdgate_stale_serves", "Values served past their ttl", stats.stale_serves),
            counter("herdgate_overloads", "Callers that got no slot in time", stats.overloads),
            counter("herdgate_evictions", "Keys dropped from memory for lack of room", stats.evictions),
            counter("herdgate_redis_errors", "Redis operations that failed or were turned away", stats.redis_errors),
            counter(
                "herdgate_damaged_entries",
                "Entries that were damaged or could not be decoded",
                stats.damaged_entries,
            ),
            gauge("herdgate_entries", "Keys in the memory tier", stats.entries),
            gauge("herdgate_memory_bytes", "Estimated size of the memory tier", stats.memory_bytes),
            gauge("herdgate_flights", "Fetches under way", stats.flights),
            gauge(
                "herdgate_queued_invalidations",
                "Invalidations that Redis has yet to confirm",
                stats.queued_invalidations,
            ),
            gauge(
                "herdgate_breaker_open",
                "Processes that go on without Redis",
                is(|health| health.redis >= RedisState::Down),
            ),
            gauge("herdgate_bus_down", "Processes that check memory against Redis", is(|health| !health.bus_alive)),
        ]
    }
}
