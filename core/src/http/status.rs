//! The `Cache-Status` header of RFC 9211.

use std::fmt::Write;

use crate::cache::Cache;
use crate::entry::Entry;

/// The `Cache-Status` of a response that was not stored, or that bypassed the cache.
pub const NOT_STORED: &str = "herdgate; fwd=bypass";

/// How a request got its page.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Hit,
    /// It waited for another request's handler.
    Collapsed,
    /// Its own handler made the page, and there was none before.
    Stored,
    /// Its own handler replaced a page that was stale, or due for an early refresh.
    Refreshed,
    /// Its own handler failed with this status, so it got the old page.
    Fallback(u16),
    Bypass,
}

impl Source {
    pub fn describe(self, cache: &Cache, entry: &Entry, key: &str) -> String {
        let mut status = match self {
            Self::Hit => "herdgate; hit".to_owned(),
            Self::Collapsed => "herdgate; fwd=miss; collapsed".to_owned(),
            Self::Stored => "herdgate; fwd=miss; stored".to_owned(),
            Self::Refreshed => "herdgate; fwd=stale; stored".to_owned(),
            Self::Fallback(status) => format!("herdgate; fwd=stale; fwd-status={status}"),
            Self::Bypass => return NOT_STORED.to_owned(),
        };
        if let (Self::Hit | Self::Fallback(_), Some(left)) = (self, cache.remaining(entry)) {
            // A negative `ttl` is how the header says that a page is stale.
            let _ = match left.is_zero().then(|| cache.stale_for(entry)).flatten() {
                Some(stale) => write!(status, "; ttl=-{}", stale.as_secs() + 1),
                None => write!(status, "; ttl={}", left.as_secs()),
            };
        }
        if cache.shows_key() {
            let _ = write!(status, "; key=\"{key}\"");
        }
        status
    }
}
