//! The metrics that every binding exports, so that one dashboard serves them all.

use super::observing::Health;
use super::view::Cache;
use crate::observe::{Histogram, NameStats};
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

/// One metric of the calls with one `name`. An exporter adds the labels `cache` and `name`.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedMetric {
    /// The `name` of the calls.
    pub calls: std::sync::Arc<str>,
    /// A counter, or a histogram's name and help.
    pub metric: Metric,
    /// The reading, if this is a histogram of seconds.
    pub histogram: Option<Histogram>,
}

impl NamedMetric {
    /// Returns the metrics of a name that has had no call, for an exporter that must declare them in advance.
    pub fn blank() -> Vec<Self> {
        let (stats, fetch_times, wait_times) = Default::default();
        metrics_of(&NameStats { name: "".into(), stats, fetch_times, wait_times })
    }
}

impl Cache {
    /// Returns the same metrics in the same order for each of [`stats_by_name`](Self::stats_by_name).
    pub fn metrics_by_name(&self) -> Vec<NamedMetric> {
        self.stats_by_name().iter().flat_map(metrics_of).collect()
    }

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
        let pauses = self.shared.started().map_or(0, |engine| engine.services.pauses.list().len() as u64);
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
            gauge("herdgate_paused", "Processes in which some calls are paused", pauses.min(1)),
        ]
    }
}

fn metrics_of(NameStats { name: calls, stats, fetch_times, wait_times }: &NameStats) -> Vec<NamedMetric> {
    let counter = |name, help, label, value: u64| NamedMetric {
        calls: calls.clone(),
        metric: Metric { name, help, is_counter: true, label, value: value as f64 },
        histogram: None,
    };
    let hits = |tier, value| counter("herdgate_call_hits", "Reads answered by a tier", Some(("tier", tier)), value);
    let bypasses = |reason, value| {
        counter("herdgate_call_bypasses", "Reads that could not use the cache", Some(("reason", reason)), value)
    };
    let histogram = |name, help, times: &Histogram| NamedMetric {
        histogram: Some(*times),
        ..counter(name, help, None, times.count)
    };
    vec![
        hits("memory", stats.memory_hits),
        hits("redis", stats.redis_hits),
        counter("herdgate_call_misses", "Reads that found no value", None, stats.misses),
        counter("herdgate_call_coalesced", "Misses that waited for another caller's fetch", None, stats.coalesced),
        counter("herdgate_call_stale_serves", "Values served past their ttl", None, stats.stale_serves),
        counter(
            "herdgate_call_errors",
            "Fetches that failed or timed out, and callers that got no slot",
            None,
            stats.fetch_errors + stats.fetch_timeouts + stats.overloads,
        ),
        bypasses("paused", stats.paused_bypasses),
        bypasses("caller", stats.caller_bypasses),
        bypasses("private", stats.private_bypasses),
        counter(
            "herdgate_call_renewals",
            "Fetches that replaced an entry without an invalidation",
            None,
            stats.renewals,
        ),
        counter(
            "herdgate_call_unannounced_changes",
            "Renewals that found another value",
            None,
            stats.unannounced_changes,
        ),
        histogram("herdgate_call_fetch_seconds", "Time that a fetch took", fetch_times),
        histogram("herdgate_call_wait_seconds", "Time that a caller waited for another's fetch", wait_times),
    ]
}
