//! What all views of a cache share, and how each process builds its engine from it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::fleet::Fleet;
use crate::host::{CacheClock, Clock, Logs, Notifier, Pending, PerProcess, Random, Runtime, forks};
use crate::memory::Memory;
use crate::observe::{CountersByName, Pauses, Sampler};
use crate::options::CheckedConfig;
use crate::services::Services;
use crate::store::{Location, RedisStore, StoreFactory};
use crate::tiers::Tiers;
use crate::validity::{Dependents, KeyHistory, Ledger, Revisions};

/// What a cache takes from its surroundings. Tests and simulations inject their own.
#[derive(Clone, Default)]
pub struct Environment {
    /// The clock by which entries age.
    pub clock: Option<Arc<dyn Clock>>,
    /// Makes every random draw repeatable. No two caches on one Redis may have the same seed.
    pub seed: Option<u64>,
    /// Stands in for the server that `redis` names.
    pub store: Option<StoreFactory>,
    /// Runs timers and I/O instead of herdgate's own thread. It does not survive a fork.
    pub runtime: Option<tokio::runtime::Handle>,
    /// The cache calls this, on any thread, when [`take_logs`](crate::Cache::take_logs) has something. It must not
    /// call the cache. Without it, lines go to the `log` crate.
    pub on_log: Option<Notifier>,
}

/// Holds what all views of a cache share. Dropping it closes the cache.
pub(super) struct Shared {
    pub config: CheckedConfig,
    pub revisions: Arc<Revisions>,
    pub clock: Arc<CacheClock>,
    /// The store, and its database number.
    store: Option<(StoreFactory, i64)>,
    environment: Environment,
    forks: u32,
    closed: AtomicBool,
    /// Holds `None` if the cache was closed before it started.
    engine: PerProcess<OnceLock<Option<Arc<Engine>>>>,
}

impl Shared {
    pub fn new(config: CheckedConfig, wait: Duration, environment: Environment) -> Result<Self> {
        let location = config.redis.as_deref().map(Location::parse).transpose()?.flatten();
        let location = location.map(|location| location.with_login_source(config.login_source.clone())).transpose()?;
        if location.is_some() && config.namespace.is_empty() {
            return Err(Error::option(
                "`redis` needs a `namespace`, such as the application's name, so that applications never read each other's keys",
            ));
        }
        let store = location.map(|location| {
            let (database, timeout, runtime) =
                (location.database.into(), config.redis_timeout, Runtime(environment.runtime.clone()));
            let redis = move |context| {
                Arc::new(RedisStore::open(location.clone(), timeout, wait, runtime.clone(), context)) as _
            };
            (environment.store.clone().unwrap_or(Arc::new(redis)), database)
        });
        Ok(Self {
            revisions: Arc::new(Revisions::new(config.max_memory)),
            config,
            clock: Arc::new(CacheClock::new(environment.clock.clone())),
            store,
            environment,
            forks: forks(),
            closed: AtomicBool::new(false),
            engine: PerProcess::new(),
        })
    }

    /// Returns this process's engine, and starts it on first need.
    pub fn engine(&self) -> Result<&Arc<Engine>> {
        if !self.is_closed() && self.engine.get().is_none() {
            self.engine.get_or_make(OnceLock::new);
            // A `close` that raced this call either finds the cell, or is seen below.
            fence(SeqCst);
        }
        let engine = if self.is_closed() { None } else { self.started() };
        engine.ok_or_else(|| Error::new(ErrorKind::Closed, "the cache is closed; make a new one"))
    }

    /// Returns the engine if it has started. It waits for a start that is under way, since its tasks may already
    /// have logged something.
    #[inline]
    pub fn started(&self) -> Option<&Arc<Engine>> {
        self.engine.get()?.get_or_init(|| (!self.is_closed()).then(|| self.start())).as_ref()
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub fn close(&self) -> Pending<()> {
        self.closed.store(true, SeqCst);
        fence(SeqCst);
        self.revisions.bump_global();
        match self.started().cloned() {
            Some(engine) => Pending::detached(&engine.services.runtime.clone(), async move { engine.close().await }),
            None => Pending::ready(Ok(())),
        }
    }

    fn start(&self) -> Arc<Engine> {
        let Self { config, revisions, clock, environment, .. } = self;
        let services = Arc::new(Services {
            clock: clock.clone(),
            // Forked siblings must not draw the same tokens.
            random: Random::new(environment.seed.filter(|_| self.forks == forks())),
            runtime: Runtime(environment.runtime.clone()),
            logs: Logs::new(environment.on_log.clone()),
            counters: Arc::default(),
            by_name: CountersByName::new(),
            pauses: Pauses::new(clock.clone(), revisions.clone()),
            sampler: Sampler::default(),
        });
        let (ledger, dependents) =
            (Arc::new(Ledger::new(revisions.clone(), clock.clone(), config.replica_lag)), Arc::<Dependents>::default());
        let fleet = |(store, database): &(StoreFactory, i64)| {
            Arc::new(Fleet::new(
                config,
                *database,
                store,
                revisions,
                ledger.clone(),
                dependents.clone(),
                services.clone(),
            ))
        };
        let tiers = Tiers {
            memory: Memory::new(config.max_memory, revisions.clone(), services.counters.clone()),
            fleet: self.store.as_ref().map(fleet),
            ledger,
            dependents,
            key_history: KeyHistory::new(),
            memory_ttl: config.memory_ttl,
        };
        Engine::start(config, tiers, services)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.is_closed() {
            drop(self.close());
        }
    }
}
