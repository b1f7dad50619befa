use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use crate::engine::{Engine, HeldSlot, Slot};
use crate::entry::Entry;
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::host::{Pending, forks, lock};
use crate::observe::{Labels, TagNames};
use crate::options::{Dialect, Given, Rules, Setting, endless_if_vast};
use crate::validity::Parts;
use crate::validity::Tags;
use crate::validity::last_moment;
use crate::validity::{Ledger, Stamp};

thread_local! {
    // This has no destructor, so that exit handlers can read it too.
    static CURRENT: Cell<Option<ManuallyDrop<Fetch>>> = const { Cell::new(None) };
}

/// A fetcher's view of its fetch, through which it can also say how the result is to be kept.
#[derive(Clone)]
pub struct Fetch(pub(super) Arc<Context>);

pub(super) struct Context {
    pub engine: Arc<Engine>,
    /// The fetch that waits for this one.
    pub parent: Option<Fetch>,
    pub variant: u64,
    pub keys: Keys,
    pub deadline: Instant,
    pub previous: Option<Entry>,
    /// The fetch's slots, on which its nested fetches take turns.
    pub slots: Vec<Weak<HeldSlot>>,
    pub running: AtomicBool,
    pub forks: u32,
    /// The last moment before the fetch began.
    pub moment: u64,
    /// The option `inherit`.
    pub inherits: bool,
    pub parts: OnceLock<Arc<Parts>>,
    pub result_options: Mutex<ResultOptions>,
}

impl Context {
    /// A context that fetches no key.
    pub fn new(engine: &Arc<Engine>, rules: &Rules) -> Self {
        Self {
            engine: engine.clone(),
            parent: None,
            variant: rules.variant,
            keys: Keys::None,
            deadline: Instant::now() + rules.timeout,
            previous: None,
            slots: Vec::new(),
            running: AtomicBool::new(true),
            forks: forks(),
            moment: last_moment(),
            inherits: rules.inherit,
            parts: OnceLock::new(),
            result_options: Mutex::default(),
        }
    }
}

pub(super) enum Keys {
    /// The fetch is a recording.
    None,
    One(Arc<str>),
    Many(HashSet<Arc<str>>),
}

/// What the fetcher has said about its result.
#[derive(Clone, Default)]
pub(super) struct ResultOptions {
    pub ttl: Option<Duration>,
    pub ttl_limit: Option<Duration>,
    pub stale: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub tags: Tags,
    pub tag_names: TagNames,
    pub private: bool,
    pub is_failure_final: bool,
    /// The result rests on data that was invalidated before the fetch began.
    pub outdated: bool,
    /// The moment of the oldest snapshot that the fetcher read from, if that was before the fetch.
    pub snapshot: Option<u64>,
    /// In a recording, each answer's tags and stamp, with the ledger of the cache that gave it.
    pub answers: Vec<(Arc<Ledger>, Tags, Stamp)>,
}

impl Fetch {
    /// The fetch whose fetcher is running on this thread, as marked by [`enter`](Self::enter).
    #[inline]
    pub fn current() -> Option<Self> {
        let current = CURRENT.take()?;
        let running = current.is_running().then(|| Self::clone(&current));
        CURRENT.set(Some(current));
        running
    }

    /// Makes this the [`current`](Self::current) fetch until the guard is dropped.
    pub fn enter(&self) -> Entered {
        Entered(CURRENT.replace(Some(ManuallyDrop::new(self.clone()))), PhantomData)
    }

    /// The time left before `timeout`.
    pub fn remaining(&self) -> Duration {
        self.0.deadline.saturating_duration_since(Instant::now())
    }

    /// Returns a future that is ready once `timeout` has passed.
    pub fn expired(&self) -> Pending<()> {
        let timer = self.0.engine.services.runtime.sleep_until(self.0.deadline);
        Pending::lazy(async {
            timer.await;
            Ok(())
        })
    }

    /// The entry that is being replaced. There is none after an invalidation, or in a batch.
    pub fn previous(&self) -> Option<Entry> {
        self.0.previous.clone()
    }

    /// Stores the result with this `ttl`. Readers that give a `ttl` per call still accept no older value.
    pub fn set_ttl(&self, ttl: Duration) {
        lock(&self.0.result_options).ttl = Some(endless_if_vast(ttl));
    }

    /// Stores the result for no longer than this, whatever its `ttl` is.
    pub fn limit_ttl(&self, limit: Duration) {
        let mut result_options = lock(&self.0.result_options);
        result_options.ttl_limit = Some(result_options.ttl_limit.map_or(limit, |earlier| earlier.min(limit)));
    }

    /// The longest `stale` window that any reader may use for the result.
    pub fn set_stale(&self, window: Duration) {
        lock(&self.0.result_options).stale = Some(endless_if_vast(window));
    }

    /// The longest `stale_if_error` window that any reader may use for the result.
    pub fn set_stale_if_error(&self, window: Duration) {
        lock(&self.0.result_options).stale_if_error = Some(endless_if_vast(window));
    }

    /// Adds to the result's tags.
    pub fn add_tags(&self, tags: &[impl AsRef<str>]) -> Result<()> {
        self.inherit_tags(&Tags::parse(tags)?);
        self.note_tag_names(tags, &Labels::default());
        Ok(())
    }

    /// Keeps the names of some tags, and of those among the labels, for `inspect`.
    pub(super) fn note_tag_names(&self, names: &[impl AsRef<str>], labels: &Labels) {
        if !names.is_empty() || labels.tag_names().next().is_some() {
            let tag_names = &mut lock(&self.0.result_options).tag_names;
            tag_names.add(names);
            tag_names.add_those_of(labels);
        }
    }

    /// Sets `ttl`, `stale` or `stale_if_error`, or adds `tags`, by the name and value that a host gave.
    pub fn set(&self, name: &str, value: Setting, dialect: Dialect) -> Result<()> {
        let name = dialect.find(name, &["ttl", "stale", "stale_if_error", "tags"])?;
        let given = Given { name, value, dialect };
        match name {
            "ttl" => self.set_ttl(given.duration()?),
            "stale" => self.set_stale(given.duration()?),
            "stale_if_error" => self.set_stale_if_error(given.duration()?),
            _ => self.add_tags(&given.texts()?)?,
        }
        Ok(())
    }

    /// Keeps the outcome for this caller alone: nothing is stored, and waiters run their own
    /// fetchers. A fetch that this one is nested in becomes private too, since it will hold the result.
    pub fn make_private(&self) {
        self.lineage().for_each(|fetch| lock(&fetch.0.result_options).private = true);
    }

    /// Says that the error with which the fetch is about to fail is the origin's answer, such as "not found" or
    /// "forbidden". No stale value hides it, the key's old entry is deleted, and every caller gets such an error.
    pub fn make_failure_final(&self) {
        lock(&self.0.result_options).is_failure_final = true;
    }

    /// Whether the outcome was made private.
    pub fn is_private(&self) -> bool {
        lock(&self.0.result_options).private
    }

    /// Returns false once the fetch has ended. A task that its fetcher started may outlive it.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.0.running.load(Relaxed) && self.0.forks == forks()
    }

    /// Says that the fetcher reads from a database snapshot that began at [`moment`](crate::moment).
    /// The result is then stored only if neither its key nor its tags have been invalidated since.
    pub fn read_as_of(&self, moment: u64) {
        if moment <= self.0.moment {
            let mut result_options = lock(&self.0.result_options);
            result_options.snapshot = Some(result_options.snapshot.map_or(moment, |older| older.min(moment)));
        }
    }

    /// Whether this is from [`Cache::record_reads`](crate::Cache::record_reads), and so fetches nothing.
    pub fn is_recording(&self) -> bool {
        matches!(self.0.keys, Keys::None)
    }

    /// Makes a recording take no more calls. It does nothing to a real fetch.
    pub fn end_recording(&self) {
        if self.is_recording() {
            self.0.running.store(false, Relaxed);
        }
    }

    pub(crate) fn recording(engine: &Arc<Engine>, rules: &Rules) -> Self {
        Self(Arc::new(Context { inherits: true, ..Context::new(engine, rules) }))
    }

    /// Refuses a key that this fetch, or one that waits for it, is fetching.
    pub(super) fn check_recursion(&self, engine: &Arc<Engine>, key: &str, variant: u64) -> Result<()> {
        let is_fetching = |fetch: &Self| {
            let has_key = || match &fetch.0.keys {
                Keys::None => false,
                Keys::One(own) => **own == *key,
                Keys::Many(own) => own.contains(key),
            };
            Arc::ptr_eq(&fetch.0.engine, engine) && fetch.0.variant == variant && has_key()
        };
        if self.lineage().any(is_fetching) {
            let message = format!(
                "the fetcher of {} asked for that same key, and would wait for itself; give the inner call a key of its own",
                quoted(key)
            );
            return Err(Error::new(ErrorKind::RecursiveFetch, message));
        }
        Ok(())
    }

    /// Returns the slots of this fetch and of those that wait for it, the nearest first.
    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.lineage().flat_map(|fetch| &fetch.0.slots).filter_map(Weak::upgrade)
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |fetch| fetch.0.parent.as_ref()).take_while(|fetch| fetch.is_running())
    }
}

/// Ends [`Fetch::enter`] when dropped.
#[must_use]
pub struct Entered(Option<ManuallyDrop<Fetch>>, PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        drop(CURRENT.replace(self.0.take()).map(ManuallyDrop::into_inner));
    }
}
