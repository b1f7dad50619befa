//! A cache under one set of options.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use herdgate::{Cache, Config, Environment, Options};
use napi::Result;
use napi_derive::napi;
use slab::Slab;

use crate::bridge::Bridge;
use crate::revisions::SharedRevisions;
use crate::settings::{self, Settings};
use crate::status::{Health, Metric};
use crate::throw;

/// A bridge's views, by the ids under which orders name them.
pub type Views = Slab<Cache>;

/// Orders may name it for as long as JavaScript keeps it.
#[napi]
pub struct View {
    pub(crate) cache: Cache,
    id: usize,
    views: Rc<RefCell<Views>>,
}

#[napi]
impl View {
    /// Makes a cache, whose logs are reported under `id`.
    #[napi(factory, catch_unwind)]
    pub fn open(bridge: &Bridge, id: u32, given: Settings) -> Result<Self> {
        let mut config = Config::new();
        settings::apply(given, |name, value, dialect| config.set(name, value, dialect))?;
        let waker = bridge.calls.borrow().log_waker(id);
        let environment = Environment { on_log: Some(Arc::new(move || waker.wake_by_ref())), ..Environment::default() };
        Ok(Self::register(&bridge.views, Cache::with_environment(config, environment).map_err(throw)?))
    }

    /// Another view of this cache, with an id of its own.
    #[napi]
    pub fn copy(&self) -> View {
        Self::register(&self.views, self.cache.clone())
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
        self.views.borrow_mut()[self.id] = self.cache.clone();
        Ok(())
    }

    /// The subject of this view's orders.
    #[napi]
    pub fn id(&self) -> u32 {
        self.id as u32
    }

    /// The revisions that revoke tickets.
    #[napi]
    pub fn revisions(&self) -> SharedRevisions {
        SharedRevisions(self.cache.revisions())
    }

    /// Adds hits that tickets have served to the counters.
    #[napi(catch_unwind)]
    pub fn count_ticket_hits(&self, hits: f64) {
        self.cache.count_ticket_hits(hits as u64);
    }

    /// The counters by their `snake_case` names.
    #[napi(catch_unwind)]
    pub fn stats(&self) -> HashMap<&'static str, f64> {
        self.cache.stats().fields().into_iter().map(|(name, figure)| (name, figure as f64)).collect()
    }

    /// The series to export.
    #[napi(catch_unwind)]
    pub fn metrics(&self) -> Vec<Metric> {
        self.cache.metrics().into_iter().map(Metric::from).collect()
    }

    /// Empty if none was given.
    #[napi]
    pub fn namespace(&self) -> &str {
        self.cache.namespace()
    }

    /// The state of Redis and the bus.
    #[napi(catch_unwind)]
    pub fn health(&self) -> Health {
        self.cache.health().into()
    }

    /// The level and message of each line logged since the last call.
    #[napi(catch_unwind)]
    pub fn take_logs(&self) -> Vec<(String, String)> {
        self.cache.take_logs().into_iter().map(|log| (log.level.as_str().to_lowercase(), log.message)).collect()
    }

    /// Ages the memory tier, for tests.
    #[napi(catch_unwind)]
    pub fn advance_clock(&self, milliseconds: f64) {
        self.cache.advance_clock(Duration::from_micros((milliseconds * 1000.0) as u64));
    }
}

impl View {
    fn register(views: &Rc<RefCell<Views>>, cache: Cache) -> Self {
        Self { id: views.borrow_mut().insert(cache.clone()), cache, views: views.clone() }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.views.borrow_mut().remove(self.id);
    }
}
