//! What a cache says about itself, as JavaScript objects.

#![allow(missing_docs, reason = "the fields are those of the core's types")]

use std::collections::HashMap;

use napi_derive::napi;

/// The core's `Health`.
#[napi(object, object_from_js = false)]
pub struct Health {
    pub ok: bool,
    pub redis: String,
    pub bus_alive: bool,
    pub queued_invalidations: u32,
    pub error: Option<String>,
    pub closed: bool,
}

/// The core's `Metric`.
#[napi(object, object_from_js = false)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    pub labels: HashMap<&'static str, &'static str>,
    pub value: f64,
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
        }
    }
}

impl From<herdgate::Metric> for Metric {
    fn from(herdgate::Metric { name, help, is_counter, label, value }: herdgate::Metric) -> Self {
        Self { name, help, is_counter, labels: label.into_iter().collect(), value }
    }
}
