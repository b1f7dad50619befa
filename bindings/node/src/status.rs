//! What a cache says about itself, as JavaScript objects.

#![allow(missing_docs, reason = "the fields are those of the core's types")]

use std::collections::HashMap;

use herdgate::{Histogram, NamedMetric, Stats};
use napi_derive::napi;

use crate::{describe, millis, thrown};

/// The core's `Health`.
#[napi(object, object_from_js = false)]
pub struct Health {
    pub ok: bool,
    pub redis: String,
    pub bus_alive: bool,
    pub queued_invalidations: u32,
    pub error: Option<String>,
    pub closed: bool,
    pub pauses: Vec<Pause>,
}

/// The core's `Pause`.
#[napi(object, object_from_js = false)]
pub struct Pause {
    pub name: Option<String>,
    pub remaining: f64,
}

/// The core's `Inspection`.
#[napi(object, object_from_js = false)]
pub struct Inspection {
    pub name: Option<String>,
    pub state: &'static str,
    pub reason: Option<String>,
    pub age: f64,
    pub ttl: f64,
    pub size: f64,
    pub tags: Vec<String>,
    pub in_memory: bool,
    pub in_redis: bool,
    pub leased: bool,
}

/// The core's `Metric` or `NamedMetric`. A histogram's `value` is its count.
#[napi(object, object_from_js = false)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    pub labels: HashMap<&'static str, String>,
    pub value: f64,
    pub histogram: Option<Buckets>,
}

/// The core's `Histogram`, in seconds. Each of `counts` is how many took no longer than its bound.
#[napi(object, object_from_js = false)]
pub struct Buckets {
    pub bounds: Vec<f64>,
    pub counts: Vec<f64>,
    pub sum: f64,
}

/// The core's `Log`. A background fetch's failure is either `thrown` by its fetcher, or the core's own `error`.
#[napi(object, object_from_js = false)]
pub struct Log {
    pub level: String,
    pub message: String,
    pub thrown: Option<u32>,
    pub error: Option<String>,
}

/// The series that each name has from its first call on.
#[napi(catch_unwind)]
pub fn metric_kinds_by_name() -> Vec<Metric> {
    NamedMetric::blank().into_iter().map(Metric::from).collect()
}

/// Returns the figures by their `snake_case` names.
pub fn figures(stats: &Stats) -> HashMap<&'static str, f64> {
    stats.fields().into_iter().map(|(name, figure)| (name, figure as f64)).collect()
}

impl From<herdgate::Log> for Log {
    fn from(herdgate::Log { level, message, error }: herdgate::Log) -> Self {
        let thrown = error.as_ref().and_then(thrown::id_of);
        Self { level: level.as_str().to_lowercase(), message, thrown, error: error.as_ref().map(describe) }
    }
}

impl From<herdgate::Health> for Health {
    fn from(health: herdgate::Health) -> Self {
        Self {
            ok: health.is_ok(),
            redis: health.redis.name().to_owned(),
            bus_alive: health.bus_alive,
            queued_invalidations: health.queued_invalidations as u32,
            error: health.error,
            closed: health.closed,
            pauses: health.pauses.into_iter().map(Pause::from).collect(),
        }
    }
}

impl From<herdgate::Pause> for Pause {
    fn from(herdgate::Pause { name, remaining }: herdgate::Pause) -> Self {
        Self { name, remaining: millis(remaining) }
    }
}

impl From<herdgate::Inspection> for Inspection {
    fn from(variant: herdgate::Inspection) -> Self {
        Self {
            name: variant.name,
            state: variant.state,
            reason: variant.reason,
            age: millis(variant.age),
            ttl: variant.ttl.map_or(f64::INFINITY, millis),
            size: variant.size as f64,
            tags: variant.tags,
            in_memory: variant.in_memory,
            in_redis: variant.in_redis,
            leased: variant.leased,
        }
    }
}

impl From<herdgate::Metric> for Metric {
    fn from(herdgate::Metric { name, help, is_counter, label, value }: herdgate::Metric) -> Self {
        let labels = label.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        Self { name, help, is_counter, labels, value, histogram: None }
    }
}

impl From<NamedMetric> for Metric {
    fn from(NamedMetric { calls, metric, histogram }: NamedMetric) -> Self {
        let mut metric = Self { histogram: histogram.map(Buckets::from), ..metric.into() };
        metric.labels.insert("name", calls.to_string());
        metric
    }
}

impl From<Histogram> for Buckets {
    fn from(Histogram { buckets, sum, .. }: Histogram) -> Self {
        let counts = buckets.map(|count| count as f64).into();
        Self { bounds: Histogram::BOUNDS.into(), counts, sum: sum.as_secs_f64() }
    }
}
