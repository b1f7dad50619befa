//! What a cache keeps about its Redis, and the one way by which commands go there.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use log::Level;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::bus::health::BusHealth;
use super::bus::message::Message;
use super::format::Seal;
use super::names::{Name, Names};
use super::requests::{Echoes, LastClear, LoadedLists};
use super::scripts::{self, Fields, Text};
use super::writes::order::WriteOrder;
use super::writes::outages::{Outages, RECOVERY};
use super::writes::outbox::Outbox;
use crate::host::lock;
use crate::observe::Activity;
use crate::options::CheckedConfig;
use crate::services::Services;
use crate::store::Reply;
use crate::store::{Command, RedisState, Script, Store, StoreContext, StoreError, StoreFactory, advice_for_refusal};
use crate::time::Time;
use crate::validity::Dependents;
use crate::validity::Ledger;
use crate::validity::Revisions;

/// A refused command is logged at most this often, and named by `health` for this long.
const REFUSAL_MEMORY: Duration = Duration::from_secs(10);

pub(crate) type RedisResult<T> = Result<T, StoreError>;

pub(crate) struct Fleet {
    pub bus: Arc<BusHealth>,
    pub outbox: Arc<Outbox>,
    pub writes: WriteOrder,
    pub echoes: Echoes,
    pub(super) lists: LoadedLists,
    pub outages: Arc<Outages>,
    pub(super) last_clear: Mutex<Option<LastClear>>,
    /// The count of the last `clear` whose entries are being removed, or 0.
    pub(super) sweep_until: AtomicU64,
    /// How many processes share the limits of `fleet_max_fetches`, or 0 if that is not known.
    pub(super) members: AtomicU64,
    pub(super) dependents: Arc<Dependents>,
    pub(super) store: Arc<dyn Store>,
    pub(super) names: Names,
    /// The current secret's seal comes first, then the fallbacks' seals.
    pub(super) seals: Vec<Seal>,
    /// This cache's identity in the fleet.
    pub(super) process: u64,
    pub(super) ledger: Arc<Ledger>,
    pub(super) services: Arc<Services>,
    pub(super) timeout: Duration,
    /// This is true once the first attempt to connect has ended, or has taken `redis_timeout`.
    pub(super) started: AtomicBool,
    pub(super) on_start: Notify,
    pub(super) hits_in_a_row: AtomicU64,
    /// True once a mismatch of codec or secret has been logged.
    pub(super) has_named_mismatch: AtomicBool,
    pub(super) syncs_begun: AtomicU64,
    /// This is locked while the ledger loads. It holds the number of the last load that succeeded.
    pub(super) synced: tokio::sync::Mutex<u64>,
    pub(super) last_refusal: Mutex<Option<(Instant, String)>>,
    /// This is false until the fleet's pauses have been loaded, and after a load has failed.
    pub(super) has_pauses: AtomicBool,
    pub(super) pausing: tokio::sync::Mutex<()>,
    /// The sum of the reports that have come, while this process watches the fleet.
    pub(super) activity: Mutex<Option<Activity>>,
}

impl Fleet {
    pub fn new(
        config: &CheckedConfig,
        database: i64,
        open: &StoreFactory,
        revisions: &Arc<Revisions>,
        ledger: Arc<Ledger>,
        dependents: Arc<Dependents>,
        services: Arc<Services>,
    ) -> Self {
        scripts::prepare_all();
        let (bus, outbox) = (Arc::new(BusHealth::new(revisions.clone())), Arc::<Outbox>::default());
        let (names, process) = (Names::new(&config.namespace, database), services.random.id());
        let outages = Arc::<Outages>::default();
        let on_break = {
            let (bus, outbox, outages) = (bus.clone(), outbox.clone(), outages.clone());
            Arc::new(move || {
                outages.note();
                outbox.replay_recent();
                bus.note_gap();
            })
        };
        let log = {
            let services = services.clone();
            Arc::new(move |level, message| services.logs.write(level, message))
        };
        let seals = match config.secrets.as_slice() {
            [] => vec![Seal::new(None)],
            secrets => secrets.iter().map(|secret| Seal::new(Some(secret))).collect(),
        };
        Self {
            store: open(StoreContext {
                sender: format!("{process} {}", names.channel),
                spare_key_prefix: format!("{}:%probe:", names.channel),
                on_break,
                log,
            }),
            bus,
            outbox,
            writes: WriteOrder::default(),
            echoes: Echoes::default(),
            lists: LoadedLists::default(),
            outages,
            last_clear: Mutex::default(),
            sweep_until: AtomicU64::new(0),
            members: AtomicU64::new(0),
            dependents,
            names,
            seals,
            process,
            ledger,
            services,
            timeout: config.redis_timeout,
            started: AtomicBool::new(false),
            on_start: Notify::new(),
            hits_in_a_row: AtomicU64::new(0),
            has_named_mismatch: AtomicBool::new(false),
            syncs_begun: AtomicU64::new(0),
            synced: tokio::sync::Mutex::new(0),
            last_refusal: Mutex::default(),
            has_pauses: AtomicBool::new(false),
            pausing: Default::default(),
            activity: Mutex::default(),
        }
    }

    /// Waits for the first connection, and reloads the ledger if the bus is dead. Call it before a call's first
    /// command.
    pub async fn prepare(self: &Arc<Self>) {
        let on_start = self.on_start.notified();
        if !self.started.load(SeqCst) {
            on_start.await;
        }
        if !self.bus.is_alive(self.services.clock.now()) && self.store.is_reachable(&self.names.ledger) {
            self.catch_up().await;
        }
    }

    pub fn mark_started(&self) {
        self.started.store(true, SeqCst);
        self.on_start.notify_waiters();
    }

    pub async fn limit_start(&self) {
        self.services.runtime.sleep_while_running(self.timeout).await;
        self.mark_started();
    }

    /// Returns true if Redis's answer about the key can be believed.
    pub fn is_synced(&self, key: &str) -> bool {
        self.ledger.stamp().epoch != 0 && !self.outbox.affects(key)
    }

    /// Returns when Redis came back empty, if processes may still be serving entries from before.
    pub fn restart(&self) -> Option<Time> {
        self.ledger.creation()?.restart.filter(|restart| self.services.clock.now() < *restart + RECOVERY)
    }

    /// Returns the bus's generation, if this process has heard of all invalidations so far, its own too.
    pub fn generation_if_current(&self, now: Time) -> Option<u64> {
        Some(self.bus.generation()).filter(|_| self.bus.is_alive(now) && !self.outbox.is_occupied())
    }

    pub fn can_ask(&self, key: &str) -> bool {
        self.is_synced(key) && self.is_reachable(key)
    }

    pub fn is_reachable(&self, key: &str) -> bool {
        self.store.is_reachable(&self.names.of(key))
    }

    /// Returns the number by which the bus names a variant.
    pub fn field(&self, variant: u64) -> u64 {
        self.seals[0].field(variant)
    }

    pub async fn subscribe(self: &Arc<Self>) -> RedisResult<BoxStream<'static, Message>> {
        let channels = vec![self.names.channel.clone(), format!("{}:{}", self.names.channel, self.process)];
        let messages = self.store.subscribe(self.names.ledger.clone(), channels).await.inspect_err(|error| {
            match error {
                StoreError::Refused(words) => self.note_refusal(&format!("SUBSCRIBE: {words}")),
                // A process that starts during an outage has no connection to lose.
                _ if self.ledger.stamp().epoch == 0 => self.outages.note(),
                _ => {}
            }
        })?;
        let fleet = self.clone();
        Ok(messages
            .filter_map(move |bytes| std::future::ready(Message::parse(&bytes, &fleet.names, fleet.process)))
            .boxed())
    }

    pub fn condition(&self) -> (RedisState, Option<String>) {
        let (state, why) = self.store.condition();
        let refusal =
            || lock(&self.last_refusal).clone().filter(|(at, _)| at.elapsed() < REFUSAL_MEMORY).map(|(_, words)| words);
        match why.or_else(refusal) {
            Some(why) if state == RedisState::Up && advice_for_refusal(&why).is_some() => {
                (RedisState::Refused, Some(why))
            }
            why => (state, why),
        }
    }

    pub fn close(&self) {
        self.store.close();
        self.mark_started();
    }

    /// The command is on its way when this returns.
    pub(super) fn run(
        &self,
        script: &'static Script,
        key_and_arguments: &[&[u8]],
    ) -> impl Future<Output = RedisResult<Fields>> + use<'_> {
        self.send(Command::new(Some(script), key_and_arguments))
    }

    pub(super) fn send(&self, command: Command) -> impl Future<Output = RedisResult<Fields>> + use<'_> {
        let reply = self.send_quietly(command);
        reply.map(|reply| reply.and_then(Fields::of).inspect_err(|error| self.note_error(error)))
    }

    /// Sends a command whose failure is neither counted nor logged.
    pub(super) fn send_quietly(&self, command: Command) -> impl Future<Output = RedisResult<Reply>> + use<> {
        let (answer, answered) = oneshot::channel();
        self.store.run(command, answer);
        answered.map(|answer| answer.unwrap_or(Err(StoreError::Lost)))
    }

    /// Returns a name on each primary, for a script that must run on all of them.
    pub(super) fn one_name_per_server(&self) -> Vec<Name> {
        let name_in = |slots: RangeInclusive<u16>| self.names.in_slots("server", |slot| slots.contains(&slot));
        self.store.slots_by_server().into_iter().map(name_in).collect()
    }

    /// Returns the fields that may hold the variant, the current secret's first.
    pub(super) fn fields(&self, variant: u64) -> Text {
        scripts::listed(self.seals.iter().map(|seal| seal.field(variant)), b',')
    }

    fn note_error(&self, error: &StoreError) {
        let counters = &self.services.counters;
        match error {
            error if is_damage(error) => return counters.damaged_entries.add(1),
            StoreError::Refused(words) => self.note_refusal(words),
            StoreError::Unreachable | StoreError::Lost => {}
        }
        counters.redis_errors.add(1);
    }

    fn note_refusal(&self, words: &str) {
        let mut last = lock(&self.last_refusal);
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= REFUSAL_MEMORY / 2) {
            let words: String = words.chars().take(200).collect();
            let (level, message) = match advice_for_refusal(&words) {
                Some(advice) => (Level::Error, format!("Redis refused a command ({words}); {advice}")),
                None => (Level::Warn, format!("Redis refused a command ({words})")),
            };
            *last = Some((Instant::now(), message.clone()));
            drop(last);
            self.services.logs.write(level, message);
        }
    }
}

/// Returns true if something other than a hash has one of our names. The next script removes it.
pub(super) fn is_damage(error: &StoreError) -> bool {
    matches!(error, StoreError::Refused(words) if words.starts_with("WRONGTYPE"))
}
