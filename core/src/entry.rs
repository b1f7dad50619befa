//! Values, and the entries that hold them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::observe::Labels;
use crate::time::Time;
use crate::validity::Parts;
use crate::validity::Stamp;
use crate::validity::Tags;

/// Encoded bytes on their way into the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// A canonical decimal `i64`, such as `-12`, is a counter for `incr`.
    pub bytes: Bytes,
    /// This is false for "the origin has no such thing", which a fetch stores for `negative_ttl`.
    pub found: bool,
}

impl Value {
    /// Returns the value that means "the origin has no such thing".
    pub fn not_found() -> Self {
        Self { bytes: Bytes::new(), found: false }
    }

    pub(crate) fn as_counter(&self) -> Option<i64> {
        let text = std::str::from_utf8(self.bytes.get(..self.bytes.len().min(21))?).ok()?;
        text.parse().ok().filter(|count: &i64| count.to_string() == text)
    }
}

macro_rules! value_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(bytes: $source) -> Self {
                Self { bytes: bytes.into(), found: true }
            }
        }
    )*};
}
value_from!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(Self::not_found, Into::into)
    }
}

/// A value as the cache holds it. It is immutable, and cheap to clone.
#[derive(Clone)]
#[repr(transparent)]
pub struct Entry(pub(crate) Arc<Record>);

impl Entry {
    /// Returns the encoded value.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0.value.bytes
    }

    /// Returns false if the origin had no such thing.
    #[inline]
    pub fn is_found(&self) -> bool {
        self.0.value.found
    }

    /// Returns the entry's id, which is below 2^53. Two entries of one key with the same id have the same bytes.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }
}

impl From<Record> for Entry {
    fn from(record: Record) -> Self {
        Self(Arc::new(record))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("bytes", &self.bytes().len()).field("found", &self.is_found()).finish()
    }
}

/// Everything that is known about an entry.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub id: u64,
    pub value: Value,
    pub born: Time,
    pub expires: Time,
    pub windows: Windows,
    /// How long the fetch took: XFetch's `delta`.
    pub fetch_time: Duration,
    pub tags: Tags,
    /// These are empty for an entry that was read from Redis.
    pub labels: Labels,
    pub stamp: Stamp,
    /// The keys that its fetcher read, if any.
    pub parts: Option<Arc<Parts>>,
    /// A pinned entry is never refreshed early, since a refresh would reset a counter or steal a lock.
    pub pinned: bool,
    /// The entry was written with `direct`. Its changes are not announced, so it must stay out of memory.
    pub direct: bool,
    /// A soft invalidation has cut the entry's life short.
    pub is_expired_softly: bool,
    /// For an entry that Redis lost in a restart, the time from which readers refresh it.
    pub refresh_at: Option<Time>,
}

impl Record {
    /// Makes a record that has nothing but a value.
    pub fn bare(value: Value) -> Self {
        Self {
            id: 0,
            value,
            born: Time(0),
            expires: Time(0),
            windows: Windows::default(),
            fetch_time: Duration::ZERO,
            tags: Tags::None,
            labels: Labels::default(),
            stamp: Stamp::default(),
            parts: None,
            pinned: false,
            direct: false,
            is_expired_softly: false,
            refresh_at: None,
        }
    }

    /// Returns the entry as a soft invalidation at this time leaves it.
    pub fn expired_at(&self, time: Time) -> Self {
        Self { expires: self.expires.min(time.max(self.born)), is_expired_softly: true, ..self.clone() }
    }

    /// Returns the time after which no reader may be given the entry.
    pub fn useless_at(&self) -> Time {
        self.expires + self.windows.longest()
    }
}

/// How long after its `ttl` an entry may still be served.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Windows {
    pub stale: Duration,
    pub stale_if_error: Duration,
}

impl Windows {
    pub fn longest(&self) -> Duration {
        self.stale.max(self.stale_if_error)
    }
}
