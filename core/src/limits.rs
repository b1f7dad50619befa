//! The sizes past which a call is refused at once.

use crate::error::{Error, ErrorKind, Result, quoted};

/// The longest key or tag, in bytes of UTF-8.
pub const KEY_BYTES: usize = 4096;
/// The largest encoded value. A larger fetched value is returned, but not stored.
pub const VALUE_BYTES: usize = 64 << 20;
/// The most tags on an entry, or in one invalidation.
pub const TAGS: usize = 1024;
/// The most keys in one batch.
pub const BATCH_KEYS: usize = 100_000;
/// The deepest nesting that a binding's codec accepts.
pub const NESTING: usize = 256;

/// Checks the length of a name. `what` is "key" or "tag".
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.len() <= KEY_BYTES {
        return Ok(());
    }
    let (name, length) = (quoted(name), name.len());
    exceeded(format!("the {what} {name} has {length} bytes, and the limit is {KEY_BYTES}; hash its long part"))
}

pub(crate) fn check_keys<'a>(mut keys: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
    if keys.len() > BATCH_KEYS {
        return exceeded(format!("the batch has {} keys, and the limit is {BATCH_KEYS}; split it", keys.len()));
    }
    keys.try_for_each(|key| check_name("key", key))
}

pub(crate) fn check_value(key: &str, bytes: &[u8]) -> Result<()> {
    if bytes.len() <= VALUE_BYTES {
        return Ok(());
    }
    let (key, length) = (quoted(key), bytes.len());
    exceeded(format!("the value of {key} has {length} bytes, and the limit is 64 MiB; cache it in parts"))
}

pub(crate) fn check_tag_count(count: usize) -> Result<()> {
    if count <= TAGS {
        return Ok(());
    }
    exceeded(format!("{count} tags were given, and the limit is {TAGS}; use fewer, broader tags"))
}

fn exceeded(message: String) -> Result<()> {
    Err(Error::new(ErrorKind::LimitExceeded, message))
}
