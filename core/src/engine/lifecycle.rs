//! Starts, flushes and closes an engine, and delivers its invalidations before the process exits.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;

use super::flight::{Phase, Sharing};
use super::{Engine, bus};
use crate::error::{Error, ErrorKind, Result};
use crate::fleet::Release;
use crate::host::{Pending, PerProcess, lock};
use crate::options::CheckedConfig;
use crate::services::Services;
use crate::tiers::Tiers;

/// How long Redis may confirm nothing before queued invalidations are given up on.
const PATIENCE: Duration = Duration::from_secs(2);

/// This process's caches that have Redis.
static ENGINES: PerProcess<Mutex<Vec<Weak<Engine>>>> = PerProcess::new();

/// Tries for 2 s to deliver every cache's unconfirmed invalidations, and logs those that are lost.
///
/// C's `exit` calls this. A binding calls it earlier, while its host can still log, and wherever
/// its host leaves without `exit`.
pub fn before_exit() {
    let engines: Vec<_> =
        ENGINES.get().map(|engines| lock(engines).iter().filter_map(Weak::upgrade).collect()).unwrap_or_default();
    let began = std::time::Instant::now();
    let flush = |engine: &Arc<Engine>| {
        let owned = engine.clone();
        Pending::detached(&engine.services.runtime, async move { owned.flush().await })
    };
    let flushing: Vec<_> = engines.iter().map(flush).collect();
    for (engine, mut flushing) in engines.iter().zip(flushing) {
        if !matches!(flushing.wait_for(PATIENCE.saturating_sub(began.elapsed())), Some(Ok(()))) {
            engine.fleet().inspect(|fleet| fleet.abandon_queue());
        }
    }
}

fn deliver_at_exit(engine: &Arc<Engine>) {
    let mut engines = lock(ENGINES.get_or_make(Mutex::default));
    engines.retain(|engine| engine.strong_count() > 0);
    engines.push(Arc::downgrade(engine));
    #[cfg(unix)]
    register_exit_handler();
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn register_exit_handler() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    extern "C" fn at_exit() {
        let _ = std::panic::catch_unwind(before_exit);
    }
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, SeqCst) {
        // SAFETY: the handler is a plain function that does not unwind, and lives as long as this library.
        unsafe { libc::atexit(at_exit) };
    }
}

impl Engine {
    pub fn start(config: &CheckedConfig, tiers: Tiers, services: Arc<Services>) -> Arc<Self> {
        let engine = Arc::new(Self::new(config, tiers, services));
        if let Some(fleet) = engine.fleet() {
            fleet.register();
            deliver_at_exit(&engine);
            engine.services.runtime.spawn(bus::run(engine.clone(), fleet.clone()));
        }
        engine
    }

    /// Waits for the writes under way, then delivers the queue.
    pub async fn flush(&self) -> Result<()> {
        let Some(fleet) = self.fleet() else { return Ok(()) };
        fleet.writes.wait_for_all().await;
        match fleet.flush(PATIENCE).await {
            0 => Ok(()),
            count => {
                let why = fleet.condition().1.unwrap_or_else(|| "Redis does not answer".to_owned());
                Err(Error::new(
                    ErrorKind::Unconfirmed,
                    format!("{count} invalidation(s) could not be delivered: {why}"),
                ))
            }
        }
    }

    /// Calls under way still get their answers, but without Redis.
    pub async fn close(&self) -> Result<()> {
        let flushed = self.flush().await;
        if let Some(fleet) = self.fleet() {
            fleet.abandon_queue();
            let mut releases = Vec::new();
            for mut shard in self.table.each_shard() {
                for flight in shard.flights.values_mut() {
                    if let (Phase::Fetching(fetching), Sharing::Stored(variant)) = (&mut flight.phase, flight.sharing)
                        && std::mem::take(&mut fetching.leased)
                    {
                        releases.push(fleet.release(&flight.key, variant, flight.token, Release::Abandoned));
                    }
                }
            }
            join_all(releases).await;
        }
        self.leave_fleet();
        self.stopped.send_replace(true);
        self.tiers.memory.clear();
        flushed
    }

    /// Disconnects, and lets every flight go on without Redis.
    pub(super) fn leave_fleet(&self) {
        self.fleet().inspect(|fleet| fleet.close());
        self.table.each_shard().for_each(|shard| shard.flights.values().for_each(|flight| flight.wakeup.notify_one()));
    }
}
