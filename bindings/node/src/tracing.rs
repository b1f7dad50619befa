//! Hands JavaScript the spans that the core records for a traced call.

#![allow(missing_docs, reason = "the fields are those of the core's `Span`")]

use std::time::{SystemTime, UNIX_EPOCH};

use napi_derive::napi;

use crate::millis;

/// The core's `Span`, with its times on the clock of `Date.now()`.
#[napi(object, object_from_js = false)]
pub struct Span {
    pub name: &'static str,
    pub is_redis: bool,
    pub outcome: &'static str,
    pub started: f64,
    pub ended: f64,
}

impl From<herdgate::Span> for Span {
    fn from(herdgate::Span { name, is_redis, outcome, started, ended }: herdgate::Span) -> Self {
        let since_epoch = |time: SystemTime| millis(time.duration_since(UNIX_EPOCH).unwrap_or_default());
        Self { name, is_redis, outcome, started: since_epoch(started), ended: since_epoch(ended) }
    }
}
