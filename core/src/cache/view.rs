//! Makes caches and views of them, and begins their read-through calls.

use std::fmt;
use std::sync::Arc;

use super::shared::{Environment, Shared};
use crate::error::Result;
use crate::host::{Pending, with_caller_io};
use crate::options::{Config, Options, Rules};
use crate::read::{self, Caller, Fetch, Request, Step};

/// A cache, seen through one set of options. It is cheap to clone, and safe to use across `fork`.
///
/// It connects, and starts herdgate's one thread, only when first needed. Dropping the last view
/// closes it, without waiting; call [`close`](Self::close) to know that all was delivered.
#[derive(Clone)]
pub struct Cache {
    pub(super) shared: Arc<Shared>,
    pub(super) rules: Arc<Rules>,
}

impl Cache {
    /// Makes a cache. It fails for an invalid option or URL, but never because Redis is down.
    pub fn new(config: Config) -> Result<Self> {
        Self::with_environment(config, Environment::default())
    }

    /// Makes a cache with a clock, seed, store, runtime or log of the caller's.
    pub fn with_environment(config: Config, environment: Environment) -> Result<Self> {
        let (config, rules) = config.check()?;
        Ok(Self { shared: Arc::new(Shared::new(config, rules.wait(), environment)?), rules: Arc::new(rules) })
    }

    /// Returns a view of the same cache, with `options` laid over this one's. Keep it for repeated calls.
    pub fn with(&self, options: &Options) -> Result<Self> {
        let rules = self.rules.for_call(options)?;
        self.shared.config.fleet_max_fetches.check_origin(&rules.origin)?;
        Ok(Self { shared: self.shared.clone(), rules: Arc::new(rules) })
    }

    /// Returns a view whose entries sit beside this one's under the same keys, and are invalidated with them.
    /// It is for calls that share a key but may not share a value.
    pub fn with_variant(&self, distinction: &[u8]) -> Self {
        Self { shared: self.shared.clone(), rules: Arc::new(self.rules.with_variant(distinction)) }
    }

    /// Returns a view whose read-through calls fetch now, under the lease, while all other callers keep the old
    /// value. They never take the result of a fetch that began earlier. A failure keeps the old value.
    pub fn refreshing(&self) -> Self {
        Self { shared: self.shared.clone(), rules: Arc::new(self.rules.for_refresh()) }
    }

    /// Begins a read-through call, which ends in [`Step::Hit`]. This is what bindings build on;
    /// Rust programs want [`get_or_fetch`](Self::get_or_fetch).
    pub fn lookup(&self, request: Request<'_>, caller: Caller) -> Result<Step> {
        with_caller_io(|| read::lookup(self.shared.engine()?, &self.rules, request, caller))
    }

    /// Begins a read-through call for many keys, which ends in [`Step::Hits`]. A key may repeat.
    pub fn lookup_many(&self, requests: &[Request<'_>], caller: Caller) -> Result<Step> {
        with_caller_io(|| read::lookup_many(self.shared.engine()?, &self.rules, requests, caller))
    }

    /// Returns a [`Fetch`] that fetches nothing. Make it the parent of the calls that come before a fetch, such
    /// as those of a request's guards, and pass it to that fetch's [`include`](Fetch::include).
    pub fn record_reads(&self) -> Result<Fetch> {
        Ok(Fetch::recording(self.shared.engine()?, &self.rules))
    }

    /// Waits until Redis has confirmed every write and invalidation so far. Fails with
    /// [`Unconfirmed`](crate::ErrorKind::Unconfirmed) once it has confirmed none for 2 s; they stay queued.
    pub fn flush(&self) -> Pending<()> {
        match self.shared.started().cloned() {
            Some(engine) => Pending::detached(&engine.services.runtime.clone(), async move { engine.flush().await }),
            None => Pending::ready(Ok(())),
        }
    }

    /// Flushes, gives up leases, disconnects and frees the memory tier, for all views. Calls under
    /// way still get their answers; later ones fail. What could not be flushed is lost, and logged.
    pub fn close(&self) -> Pending<()> {
        self.shared.close()
    }

    /// Says which of a key's entries this view reads and writes, by its `codec` and `version`.
    pub fn variant(&self) -> u64 {
        self.rules.variant
    }

    /// Whether `redis` was given, so that values may come from outside the process. True for
    /// `memory://` too, which is there to test under the same rules.
    pub fn is_shared(&self) -> bool {
        self.shared.config.redis.is_some()
    }

    /// Whether `secret` was given, so that no entry is returned whose signature is not good.
    pub fn is_signed(&self) -> bool {
        !self.shared.config.secrets.is_empty()
    }

    /// Returns the `namespace`, which is empty if none was given.
    pub fn namespace(&self) -> &str {
        &self.shared.config.namespace
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("namespace", &self.namespace()).finish_non_exhaustive()
    }
}
