//! What a cache says about itself, as JavaScript objects.

#![allow(missing_docs, reason = "the fields are those of the core's types")]

use std::collections::HashMap;

use napi_derive::napi;

use crate::{describe, thrown};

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

/// The core's `Log`. A background fetch's failure is either `thrown` by its fetcher, or the core's own `error`.
#[napi(object, object_from_js = false)]
pub struct Log {
    pub level: String,
    pub message: String,
    pub thrown: Option<u32>,
    pub error: Option<String>,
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
        }
    }
}

impl From<herdgate::Metric> for Metric {
    fn from(herdgate::Metric { name, help, is_counter, label, value }: herdgate::Metric) -> Self {
        Self { name, help, is_counter, labels: label.into_iter().collect(), value }
    }
}
