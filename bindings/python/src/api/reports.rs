//! Converts what the core reports to the tuples that `_reports.py` and `_metrics.py` take.

use std::sync::Arc;

use herdgate::{Cache, Inspection, NamedMetric};
use pyo3::prelude::*;

/// The fields of `Health`. A pause is its name and the seconds left.
pub type Health = (bool, &'static str, bool, usize, Option<String>, bool, Vec<(Option<String>, f64)>);

/// The fields of `Inspection`.
pub type Inspected =
    (Option<String>, &'static str, Option<String>, f64, Option<f64>, usize, Vec<String>, bool, bool, bool);

/// A metric's name, help and kind, and one series' labels and values. A histogram's values are its buckets, its
/// count and its sum.
pub type Series = (&'static str, &'static str, &'static str, Vec<(&'static str, String)>, Vec<f64>);

pub fn health(cache: &Cache) -> Health {
    let health = cache.health();
    (
        health.is_ok(),
        health.redis.name(),
        health.bus_alive,
        health.queued_invalidations,
        health.error,
        health.closed,
        health.pauses.into_iter().map(|pause| (pause.name, pause.remaining.as_secs_f64())).collect(),
    )
}

pub fn inspected(entry: Inspection) -> Inspected {
    let Inspection { name, state, reason, age, ttl, size, tags, in_memory, in_redis, leased, .. } = entry;
    (name, state, reason, age.as_secs_f64(), ttl.map(|ttl| ttl.as_secs_f64()), size, tags, in_memory, in_redis, leased)
}

/// Returns the series of the cache and of its names, or `only` those of one metric.
pub fn metrics(cache: &Cache, only: Option<&str>) -> Vec<Series> {
    let own = cache.metrics().into_iter().map(|metric| (metric, None, None));
    let named = cache.metrics_by_name().into_iter().map(|named| (named.metric, Some(named.calls), named.histogram));
    let wanted = own.chain(named).filter(|(metric, ..)| only.is_none_or(|name| name == metric.name));
    wanted.map(|(metric, calls, histogram)| series(metric, calls, histogram)).collect()
}

/// Returns an empty series of each metric that a name has.
#[pyfunction]
pub fn blank_metrics_by_name() -> Vec<Series> {
    NamedMetric::blank().into_iter().map(|named| series(named.metric, Some(named.calls), named.histogram)).collect()
}

fn series(metric: herdgate::Metric, calls: Option<Arc<str>>, histogram: Option<herdgate::Histogram>) -> Series {
    let name = calls.map(|calls| ("name", calls.to_string()));
    let labels = name.into_iter().chain(metric.label.map(|(label, value)| (label, value.to_owned()))).collect();
    let (kind, values) = match histogram {
        Some(times) => {
            let counts = times.buckets.into_iter().chain([times.count]).map(|count| count as f64);
            ("histogram", counts.chain([times.sum.as_secs_f64()]).collect())
        }
        None if metric.is_counter => ("counter", vec![metric.value]),
        None => ("gauge", vec![metric.value]),
    };
    (metric.name, metric.help, kind, labels, values)
}
