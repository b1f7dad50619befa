//! What tells flights apart.

use std::sync::Arc;

/// Who shares a flight, and where its result goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharing {
    /// Callers of this variant, in the whole fleet. The result is stored.
    Stored(u64),
    /// Callers of this variant with a `ttl` of 0, in this process.
    Unstored(u64),
    /// Nobody else.
    Private,
}

/// Finds a flight in the table, unless it has ended.
#[derive(Clone)]
pub(crate) struct FlightId {
    pub key: Arc<str>,
    pub shard: usize,
    pub number: u64,
}
