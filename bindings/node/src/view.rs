//! A cache under one set of options.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use herdgate::{Cache, Config, Environment, Options};
use napi::bindgen_prelude::Function;
use napi::{Env, Result};
use napi_derive::napi;

use crate::bridge::Bridge;
use crate::calls::Calls;
use crate::logins::{self, LoginRequest};
use crate::report::NO_TICKET;
use crate::revisions::SharedRevisions;
use crate::settings::{self, Settings};
use crate::status::{Health, Log, Metric, figures};
use crate::throw;

/// A call's own tags. They are not part of a view, or a tag for every key would need a view for every key.
pub type Tags = Option<Vec<String>>;

/// A cache under one set of options. The methods that begin a call are in `view_calls.rs`.
#[napi]
pub struct View {
    pub(crate) cache: Cache,
    pub(crate) calls: Rc<RefCell<Calls>>,
    /// The same as `cache`, shared with the function from [`make_renew`](Self::make_renew).
    cache_for_renew: Rc<RefCell<Cache>>,
}

#[napi]
impl View {
    /// Makes a cache, whose logs are reported under `id`. With `on_login`, it asks that for the Redis login.
    #[napi(factory, catch_unwind)]
    pub fn open(
        bridge: &Bridge,
        id: u32,
        given: Settings,
        on_login: Option<Function<LoginRequest, ()>>,
    ) -> Result<Self> {
        let mut config = Config::new();
        settings::apply(given, |name, value, dialect| config.set(name, value, dialect))?;
        if let Some(on_login) = on_login {
            config = logins::ask(config, &on_login)?;
        }
        let waker = bridge.calls.borrow().log_waker(id);
        let environment = Environment { on_log: Some(Arc::new(move || waker.wake_by_ref())), ..Environment::default() };
        Ok(Self::new(Cache::with_environment(config, environment).map_err(throw)?, &bridge.calls))
    }

    /// Makes another view of this cache, for [`derive`](Self::derive) to change.
    #[napi]
    pub fn copy(&self) -> View {
        Self::new(self.cache.clone(), &self.calls)
    }

    /// Turns this view into `base` with more options, and perhaps a variant of its own.
    /// It stays as it was if they are refused.
    #[napi(catch_unwind)]
    pub fn derive(&mut self, base: &View, given: Settings, variant: Option<String>) -> Result<()> {
        let mut options = Options::new();
        settings::apply(given, |name, value, dialect| options.set(name, value, dialect))?;
        self.cache = base.cache.with(&options).map_err(throw)?;
        if let Some(variant) = variant {
            self.cache = self.cache.with_variant(variant.as_bytes());
        }
        self.cache_for_renew.replace(self.cache.clone());
        Ok(())
    }

    /// Issues a ticket for a reported entry. Returns its life in milliseconds, or `NO_TICKET`.
    #[napi(catch_unwind)]
    pub fn ticket(&self, key: String, index: u32, weight: f64, tags: Tags) -> f64 {
        let Ok(cache) = with_tags(&self.cache, tags) else { return NO_TICKET };
        let report = &mut self.calls.borrow_mut().report;
        let ticket = cache.ticket(&key, &report.entries[index as usize], weight as usize);
        report.ticket(&cache, ticket)
    }

    /// Makes the function `renew(key, entry, weight, tags)`. It is as [`ticket`](Self::ticket), for an entry that
    /// JavaScript has decoded before, and counts as a hit.
    ///
    /// A method would cost 140 ns more, and while tags are being invalidated, many hits need a renewal.
    #[napi]
    pub fn make_renew<'env>(&self, env: &'env Env) -> Result<Function<'env, (), f64>> {
        let (cache, calls) = (self.cache_for_renew.clone(), self.calls.clone());
        env.create_function_from_closure("renew", move |arguments| {
            let (key, entry, weight): (String, f64, f64) = (arguments.get(0)?, arguments.get(1)?, arguments.get(2)?);
            let cache = cache.borrow();
            let Ok(cache) = with_tags(&cache, arguments.get(3)?) else { return Ok(NO_TICKET) };
            Ok(calls.borrow_mut().report.ticket(&cache, cache.renew(&key, entry as u64, weight as usize)))
        })
    }

    /// The keys whose decoded values JavaScript should drop, if there are any.
    #[napi(catch_unwind)]
    pub fn take_released(&self) -> Option<Vec<String>> {
        let keys = self.cache.take_released();
        (!keys.is_empty()).then(|| keys.iter().map(ToString::to_string).collect())
    }

    /// The revisions that revoke tickets.
    #[napi]
    pub fn revisions(&self) -> SharedRevisions {
        SharedRevisions(self.cache.revisions())
    }

    /// Adds hits that tickets have served to the counters of `name`, or else of this view's.
    #[napi(catch_unwind)]
    pub fn count_ticket_hits(&self, name: Option<String>, hits: f64) {
        let named = name.and_then(|name| self.cache.with(&Options::new().name(&name)).ok());
        named.as_ref().unwrap_or(&self.cache).count_ticket_hits(hits as u64);
    }

    /// Counts a request that a cached route could not take through the cache.
    #[napi(catch_unwind)]
    pub fn count_bypass(&self) {
        self.cache.count_bypass();
    }

    /// The counters by their `snake_case` names.
    #[napi(catch_unwind)]
    pub fn stats(&self) -> HashMap<&'static str, f64> {
        figures(&self.cache.stats())
    }

    /// Each name that has had a call, with its counters.
    #[napi(catch_unwind)]
    pub fn stats_by_name(&self) -> Vec<(String, HashMap<&'static str, f64>)> {
        self.cache.stats_by_name().iter().map(|named| (named.name.to_string(), figures(&named.stats))).collect()
    }

    /// The series to export.
    #[napi(catch_unwind)]
    pub fn metrics(&self) -> Vec<Metric> {
        self.cache.metrics().into_iter().map(Metric::from).collect()
    }

    /// The series to export for each name.
    #[napi(catch_unwind)]
    pub fn metrics_by_name(&self) -> Vec<Metric> {
        self.cache.metrics_by_name().into_iter().map(Metric::from).collect()
    }

    /// The `name` of this view's calls.
    #[napi]
    pub fn name(&self) -> &str {
        self.cache.name()
    }

    /// Whether this view's read-through calls are paused.
    #[napi(catch_unwind)]
    pub fn is_paused(&self) -> bool {
        self.cache.is_paused()
    }

    /// The namespace, which is empty if none was given.
    #[napi]
    pub fn namespace(&self) -> &str {
        self.cache.namespace()
    }

    /// The state of Redis and the bus.
    #[napi(catch_unwind)]
    pub fn health(&self) -> Health {
        self.cache.health().into()
    }

    /// The lines logged since the last call.
    #[napi(catch_unwind)]
    pub fn take_logs(&self) -> Vec<Log> {
        self.cache.take_logs().into_iter().map(Log::from).collect()
    }

    /// Ages the memory tier, for tests.
    #[napi(catch_unwind)]
    pub fn advance_clock(&self, milliseconds: f64) {
        self.cache.advance_clock(Duration::from_micros((milliseconds * 1000.0) as u64));
    }
}

impl View {
    fn new(cache: Cache, calls: &Rc<RefCell<Calls>>) -> Self {
        Self { cache_for_renew: Rc::new(cache.clone().into()), cache, calls: calls.clone() }
    }
}

pub fn with_tags(cache: &Cache, tags: Tags) -> herdgate::Result<Cow<'_, Cache>> {
    match tags {
        Some(tags) => cache.with(&Options::new().tags(tags)).map(Cow::Owned),
        None => Ok(Cow::Borrowed(cache)),
    }
}
