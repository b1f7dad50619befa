//! The Lua scripts, and the plain text in which they take numbers.

use std::sync::LazyLock;
use std::time::Duration;

use smallvec::SmallVec;

use super::control::{DIRECT, LARGE, LARGE_FROM, PER_MEBIBYTE, PINNED, TAGGED};
use crate::entry::Record;
use crate::store::{Reply, Script, StoreError};
use crate::validity::Tags;

macro_rules! scripts {
    ($($name:ident: $($part:literal)+;)*) => {$(
        pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(&[
                include_str!("scripts/shared/common.lua"),
                $(include_str!(concat!("scripts/", $part, ".lua")),)+
                include_str!("scripts/shared/each_key.lua"),
            ])
        });
    )*
        /// A fork must not catch a thread half-way through one of these.
        pub(super) fn prepare_all() {
            let _no_fork = crate::host::hold_forks();
            $(LazyLock::force(&$name);)*
        }
    };
}

scripts! {
    ACQUIRE: "shared/control" "leases/leases" "leases/acquire";
    RENEW: "shared/control" "leases/leases" "leases/renew";
    RELEASE: "shared/control" "leases/leases" "leases/releasing" "leases/release";
    OFFER: "shared/control" "leases/leases" "leases/releasing" "leases/offer";
    COMMIT: "shared/control" "shared/entries" "leases/leases" "leases/releasing" "leases/commit";
    SET: "shared/control" "shared/entries" "writes/invalidation" "writes/changes" "writes/set";
    DELETE: "shared/control" "writes/invalidation" "writes/delete";
    ADD: "shared/control" "shared/entries" "writes/invalidation" "writes/changes" "writes/live" "writes/add";
    INCR: "shared/control" "shared/entries" "writes/invalidation" "writes/changes" "writes/live" "writes/incr";
    TOUCH: "shared/control" "shared/entries" "writes/invalidation" "writes/changes" "writes/live" "writes/touch";
    MARK: "shared/control" "leases/mark";
    KEEP_SEALED: "shared/control" "leases/keep_sealed";
    LAST_CLEAR: "shared/control" "ledger/last_clear";
    RECLAIM: "shared/control" "ledger/reclaim";
    SWEEP: "ledger/sweep";
    ECHO: "ledger/echo";
    HEARTBEAT: "shared/sorted_sets" "ledger/ledger" "ledger/heartbeat";
    SYNC: "shared/sorted_sets" "ledger/ledger" "ledger/sync";
    LOOK_UP: "shared/sorted_sets" "ledger/ledger" "ledger/buckets" "ledger/look_up";
    INVALIDATE: "shared/sorted_sets" "ledger/ledger" "ledger/buckets" "ledger/invalidate";
    SLOT: "shared/sorted_sets" "leases/slot";
    MEMBERS: "shared/sorted_sets" "ledger/members";
    PAUSE: "shared/sorted_sets" "operator/pause";
    ANNOUNCE: "operator/announce";
    INFO: "operator/info";
}

/// The scripts' own `FOREVER`, in microseconds.
const FOREVER_MICROS: u64 = 9_000_000_000_000_000;

/// An argument that takes no allocation at its usual length.
pub(super) type Text = SmallVec<[u8; 128]>;

pub(super) fn words(numbers: impl IntoIterator<Item = u64>) -> Text {
    listed(numbers, b' ')
}

/// Each number is followed by `separator`.
pub(super) fn listed(numbers: impl IntoIterator<Item = u64>, separator: u8) -> Text {
    let mut text = Text::new();
    for number in numbers {
        text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        text.push(separator);
    }
    text
}

pub(super) fn micros(duration: Duration) -> u64 {
    duration.as_micros().min(FOREVER_MICROS.into()) as u64
}

/// Returns the argument that describes a new entry, followed by `more`. `stored` is its value's bytes.
pub(super) fn entry_words(field: u64, entry: &Record, stored: &[u8], more: Option<u64>) -> Text {
    let flags = u64::from(entry.pinned) * PINNED
        + u64::from(entry.direct) * DIRECT
        + u64::from(entry.tags != Tags::None || entry.parts.is_some()) * TAGGED
        + u64::from(entry.value.bytes.len() >= LARGE_FROM) * LARGE
        + (stored.len() as u64 >> 20) * PER_MEBIBYTE;
    let (life, window) = (micros(entry.expires.since(entry.born)), micros(entry.windows.longest()));
    words([field, entry.id, life, window, entry.stamp.count, flags].into_iter().chain(more))
}

/// A script's reply, read from the front. Redis is not trusted to keep to the shape.
pub(super) struct Fields(std::vec::IntoIter<Reply>);

impl Fields {
    pub fn of(reply: Reply) -> Result<Self, StoreError> {
        reply.into_sequence().map(|fields| Self(fields.into_iter())).map_err(|_| malformed())
    }

    pub fn signed(&mut self) -> Result<i64, StoreError> {
        match self.0.next() {
            Some(Reply::Int(number)) => Ok(number),
            // Dragonfly's Lua tells floats from integers, and replies with their text.
            Some(Reply::BulkString(text)) => str::from_utf8(&text)
                .ok()
                .and_then(|text| text.parse::<f64>().ok())
                .map(|it| it as i64)
                .ok_or_else(malformed),
            _ => Err(malformed()),
        }
    }

    pub fn number(&mut self) -> Result<u64, StoreError> {
        Ok(self.signed()?.max(0) as u64)
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>, StoreError> {
        match self.0.next() {
            Some(Reply::BulkString(bytes)) => Ok(bytes),
            _ => Err(malformed()),
        }
    }

    pub fn text(&mut self) -> Result<String, StoreError> {
        String::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    pub fn list(&mut self) -> Result<Self, StoreError> {
        Self::of(self.0.next().ok_or_else(malformed)?)
    }

    /// Splits the reply to a read into Redis's time and the fields.
    pub fn after_time(mut self) -> Result<(u64, Self), StoreError> {
        Ok((self.number()?, self.list()?))
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }
}

pub(super) fn malformed() -> StoreError {
    StoreError::Refused("a script's reply was malformed".to_owned())
}
