//! The native half of the Node package. `lib/native/addon.ts` declares what is exported here.
//!
//! Promises, fetchers and values stay in JavaScript. It begins each call on a [`View`], under an id of
//! its own choice, and reads the call's steps from the reports of its [`Bridge`].

mod bridge;
mod calls;
pub mod http;
mod logins;
pub mod recording;
mod report;
mod revisions;
mod settings;
pub mod sql;
mod status;
mod thrown;
mod tracing;
mod value;
mod view;
mod view_calls;
mod waking;
pub mod watch;

use std::time::Duration;

use herdgate::{Error, limits};
use napi_derive::napi;

pub use bridge::Bridge;
pub use logins::LoginRequest;
pub use report::Record;
pub use status::metric_kinds_by_name;
pub use view::View;
pub use view_calls::KeyHistory;

/// The core's limits that JavaScript enforces.
#[napi(object)]
pub struct Limits {
    /// The longest key or tag, in bytes.
    pub key_bytes: u32,
    /// The largest value that is stored, in bytes.
    pub value_bytes: u32,
    /// The most distinct tags in a list.
    pub tags: u32,
    /// The most keys in a batch.
    pub batch_keys: u32,
    /// The deepest nesting of a value.
    pub nesting: u32,
}

/// The core's limits that JavaScript enforces.
#[napi]
pub fn limits() -> Limits {
    Limits {
        key_bytes: limits::KEY_BYTES as u32,
        value_bytes: limits::VALUE_BYTES as u32,
        tags: limits::TAGS as u32,
        batch_keys: limits::BATCH_KEYS as u32,
        nesting: limits::NESTING as u32,
    }
}

/// A short name for `text`, the same in every process.
#[napi]
pub fn fingerprint(text: String) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

/// Returns the current time on the clock of [`Bridge::read_as_of`].
#[napi]
pub fn moment() -> f64 {
    herdgate::moment() as f64
}

/// The error for a batch in which two different ids have `key`, as text for `coreError`.
#[napi]
pub fn shared_key_error(key: String) -> String {
    describe(&Error::shared_key(&key))
}

/// Tries briefly to deliver every cache's unconfirmed invalidations.
#[napi(catch_unwind)]
pub fn before_exit() {
    herdgate::before_exit();
}

/// Runs the `herdgate` command to its end, and returns its exit code. The first argument is the program's name.
#[napi(catch_unwind)]
pub fn run_command(arguments: Vec<String>) -> u8 {
    herdgate_cli::run(arguments.into_iter().map(Into::into))
}

/// The text from which JavaScript rebuilds an error of the right class.
fn describe(error: &Error) -> String {
    format!("{:?}:{}", error.kind(), error.message())
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

fn throw(error: Error) -> napi::Error {
    napi::Error::from_reason(describe(&error))
}
