//! A read-through cache that keeps a stampede off the database.
//!
//! However many threads, tasks and processes ask for a key at once, the origin is asked once. Busy
//! keys are refreshed before they expire, and a memory tier stands in front of Redis.
//!
//! ```
//! use std::time::Duration;
//! use herdgate::{Cache, Config, Options};
//!
//! // For a fleet: Config::new().redis("redis://127.0.0.1:6379").namespace("shop")
//! let cache = Cache::new(Config::new())?;
//! let products = cache.with(&Options::new().ttl(Duration::from_secs(60)).tags(["products"]))?;
//!
//! let catalog = products.get_or_fetch("catalog", |_| Ok("from the database"))?;
//! assert_eq!(catalog.bytes(), b"from the database");
//!
//! cache.invalidate_tags(&["products"]).wait()?;
//! assert!(cache.get("catalog", None).wait()?.is_none());
//! # Ok::<(), herdgate::Error>(())
//! ```
//!
//! Operations without a fetcher return a [`Pending`], which can be awaited or waited for. Bindings
//! for other languages build on [`Cache::lookup`], [`Step`] and [`Ticket`].

mod cache;
mod engine;
mod entry;
mod error;
mod fleet;
mod host;
pub mod http;
pub mod limits;
mod memory;
mod observe;
mod options;
mod policy;
mod read;
mod services;
pub mod sql;
pub mod store;
mod tiers;
mod time;
mod validity;

pub use bytes::Bytes;
pub use cache::{Cache, Environment, Health, Inspection, Metric, NamedMetric};
pub use engine::{Deleted, before_exit};
pub use entry::{Entry, Value};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "fuzzing")]
pub use fleet::fuzzing;
#[cfg(feature = "interleavings")]
pub use host::interleavings;
pub use host::{Clock, Descriptor, Log, Pending, PerProcess, WakeQueue, forks, spawn_blocking};
pub use log::Level;
pub use observe::{Activity, Histogram, KeyActivity, NameActivity, NameStats, Pause, Span, Stats, Trace};
pub use options::{Config, Dialect, Login, LoginRequest, Options, Setting};
pub use read::{Caller, Entered, Fetch, Permit, Request, Step};
pub use store::RedisState;
pub use time::FOREVER;
pub use validity::{Revisions, Ticket, moment};

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Manual;
