use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use log::Level;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::Fetch;
use super::call::Call;
use super::fetch::{Context, Keys};
use crate::engine::{Fetched, Leadership, NoResult, Notice, Verification};
use crate::entry::{Entry, Value, Windows};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::fleet::{Failure, FailureKind};
use crate::host::{Log, Pending, forks, lock, with_caller_io};
use crate::observe::Counters;
use crate::options::Rules;
use crate::policy;
use crate::time::{FOREVER, Time};
use crate::validity::Tags;

/// Callers in other processes wait through only a few failures that take this long.
const SLOW_FAILURE: Duration = Duration::from_millis(250);

/// What a binding does next.
#[must_use]
pub enum Step {
    /// Return this value.
    Hit(Entry),
    /// Return these values, one for each request of a batch.
    Hits(Vec<Entry>),
    /// Run the fetcher inside this call, and go on with the step that ending the permit returns.
    Lead(Permit),
    /// Start the fetcher outside this call, and go on with the other step.
    Background(Permit, Box<Step>),
    /// Block on this, await it, or poll it when woken.
    Wait(Pending<Step>),
}

/// Permission to run the fetcher, for one key or for several of a batch. Any thread may end it.
///
/// Each way of ending it returns the call's next step. In the background there is no call to go on
/// with, so that is an empty [`Step::Hits`]; a failure that no caller received is logged.
/// Dropping the permit cancels the fetch, and the newest waiter takes over.
#[must_use = "dropping a permit cancels its fetch"]
pub struct Permit {
    fetch: Fetch,
    wanted: SmallVec<[usize; 1]>,
    /// This is empty once the permit has ended.
    leaderships: Leaderships,
    /// The fetches that wait for this one's outcome.
    parents: Vec<Fetch>,
    /// The call that goes on afterwards, unless the fetch is in the background.
    call: Option<Box<Call>>,
    rules: Arc<Rules>,
    began: Time,
}

/// Each leadership comes with its key's own tags.
type Leaderships = SmallVec<[(Box<Leadership>, Tags); 1]>;

impl Permit {
    /// Takes the leaderships that the call has gathered.
    pub(super) fn new(call: &mut Call, parent: Option<Fetch>) -> Self {
        call.leaderships.sort_unstable_by_key(|(index, _)| *index);
        let (mut wanted, mut leaderships, mut parents) = (SmallVec::new(), Leaderships::new(), Vec::new());
        for (index, mut leadership) in std::mem::take(&mut call.leaderships) {
            if leadership.owner.is_some() {
                parents.extend(call.keys[index].parents.iter().cloned());
            }
            wanted.push(call.batch.as_ref().map_or(index, |batch| batch.first_positions[index]));
            leadership.tag_names = call.keys[index].tag_names.clone();
            leaderships.push((leadership, call.keys[index].tags.clone()));
        }
        parents.dedup_by(|one: &mut Fetch, other| Arc::ptr_eq(&one.0, &other.0));
        let first = &leaderships[0].0;
        let context = Context {
            parent,
            keys: match leaderships.len() {
                1 => Keys::One(first.id.key.clone()),
                _ => Keys::Many(leaderships.iter().map(|(leadership, _)| leadership.id.key.clone()).collect()),
            },
            deadline: leaderships.iter().map(|(leadership, _)| leadership.deadline).fold(first.deadline, Ord::min),
            previous: first.previous.clone().filter(|_| call.batch.is_none()),
            slots: first.slots.iter().map(Arc::downgrade).collect(),
            ..Context::new(&call.engine, &call.rules)
        };
        let services = &call.engine.services;
        call.engine.counters(&call.rules).fetches.add(1);
        Self {
            fetch: Fetch(Arc::new(context)),
            wanted,
            leaderships,
            parents,
            call: None,
            rules: call.rules.clone(),
            began: services.clock.now(),
        }
    }

    pub(super) fn followed_by(mut self, call: Box<Call>) -> Self {
        self.call = Some(call);
        self
    }

    /// The context to give the fetcher.
    pub fn fetch(&self) -> &Fetch {
        &self.fetch
    }

    /// In a batch, the positions of the requests to fetch, in ascending order. A repeated key is there once.
    pub fn wanted(&self) -> &[usize] {
        &self.wanted
    }

    /// Says that the fetcher runs on another thread than the one that looked the key up, so that
    /// blocking callers on that one can wait for it.
    pub fn leave_thread(&self) {
        if !self.is_inherited() {
            self.leaderships.iter().for_each(|(leadership, _)| leadership.leave_thread());
        }
    }

    /// Ends the fetch of one key with its result. Past `timeout`, it is stored unless a later one has been.
    pub fn complete(self, value: impl Into<Value>) -> Result<Step> {
        self.complete_each([value.into()].into_iter())
    }

    /// Ends a batch's fetch, with a value for each of [`wanted`](Self::wanted).
    pub fn complete_many(self, values: Vec<Value>) -> Result<Step> {
        self.complete_each(values.into_iter())
    }

    /// Ends a batch's fetch with the values that its fetcher returned by id. Each comes with its index
    /// in [`wanted`](Self::wanted), or else with the id's text. An id that was not asked for fails the
    /// fetch, and those that are left out get `omitted`.
    pub fn complete_by_id(
        self,
        answers: impl IntoIterator<Item = (Result<usize, String>, Value)>,
        omitted: Value,
    ) -> Result<Step> {
        let mut values = vec![omitted; self.wanted.len()];
        for (index, value) in answers {
            match index {
                Ok(index) => values[index] = value,
                Err(id) => {
                    let id = quoted(&id);
                    let message =
                        format!("the fetcher returned the id {id}, which was not asked for; return only the ids given");
                    return self.fail(Error::new(ErrorKind::InvalidValue, message));
                }
            }
        }
        self.complete_many(values)
    }

    fn complete_each(self, values: impl ExactSizeIterator<Item = Value>) -> Result<Step> {
        if values.len() != self.wanted.len() {
            let message = format!("the fetcher gave {} values for {} keys", values.len(), self.wanted.len());
            return self.fail(Error::new(ErrorKind::InvalidValue, message));
        }
        self.end(|leaderships, Self { fetch, rules, began, parents, .. }, now| {
            let (engine, ended) = (&fetch.0.engine, Instant::now());
            let (services, counters) = (&engine.services, engine.counters(rules));
            counters.fetch_timeouts.add((ended >= fetch.0.deadline).into());
            let (mut result_options, parts) = (lock(&fetch.0.result_options).clone(), fetch.0.parts.get());
            let windows = Windows {
                stale: result_options.stale.unwrap_or(rules.windows.stale),
                stale_if_error: result_options.stale_if_error.unwrap_or(rules.windows.stale_if_error),
            };
            let limit =
                result_options.ttl_limit.unwrap_or(FOREVER).min(parts.map_or(FOREVER, |parts| parts.shortest_ttl()));
            let ttl_of = |found: bool| -> Duration {
                let ttl = match (found, result_options.ttl) {
                    (true, ttl) => ttl.unwrap_or(rules.ttl),
                    // One `ttl` for a whole batch is not meant for the ids that it left out.
                    (false, Some(ttl)) if matches!(fetch.0.keys, Keys::Many(_)) => ttl.min(rules.negative_ttl()),
                    (false, ttl) => ttl.unwrap_or(rules.negative_ttl()),
                };
                ttl.min(limit)
            };
            let keys =
                || leaderships.iter().map(|(leadership, tags)| (&*leadership.id.key, tags.union(&result_options.tags)));
            let snapshot = result_options.snapshot.map(|moment| engine.tiers.stamp_of_snapshot(moment, keys()));
            if snapshot == Some(None) {
                fetch.make_outdated();
                result_options.outdated = true;
            }
            parents.iter().for_each(|parent| parent.inherit_flags_of(fetch));
            parts.inspect(|parts| parts.attach(leaderships.len()));
            let verification = (parts.is_some() || snapshot.is_some()).then(|| {
                Arc::new(Verification {
                    keys: leaderships.iter().map(|(leadership, _)| leadership.id.key.clone()).collect(),
                    variant: rules.variant,
                    life: ttl_of(true).max(ttl_of(false)).saturating_add(windows.longest()),
                    parts: parts.cloned(),
                    snapshot: result_options.snapshot,
                    outcome: Default::default(),
                })
            });
            for ((leadership, tags), value) in leaderships.into_iter().zip(values) {
                if result_options.private {
                    counters.private_bypasses.add(1);
                } else if let Some(Entry(old)) = leadership.previous.as_ref().filter(|_| !rules.is_refresh)
                    && !old.is_expired_softly
                    && engine.tiers.is_record_valid(old)
                {
                    counters.renewals.add(1);
                    counters.unannounced_changes.add((old.value != value).into());
                }
                let ttl = ttl_of(value.found);
                let life = policy::jittered(ttl, rules.jitter, services.random.draw());
                let labels = rules.labels.with_tags(&rules.name, [&leadership.tag_names, &result_options.tag_names]);
                leadership.complete(Fetched {
                    value,
                    life,
                    windows,
                    ended: now,
                    fetch_time: now.since(*began),
                    tags: tags.union(&result_options.tags),
                    labels,
                    parts: parts.cloned(),
                    snapshot: snapshot.flatten(),
                    verification: verification.clone(),
                    private: result_options.private,
                    outdated: result_options.outdated,
                });
            }
        })
    }

    /// Ends the fetch with an error, which this process's waiters get too, unless they have a fallback.
    pub fn fail(self, error: Error) -> Result<Step> {
        self.counters().fetch_errors.add(1);
        self.end_badly(error, true)
    }

    /// Ends the fetch with an error that is not shared: waiters take over one at a time.
    pub fn fail_alone(self, error: Error) -> Result<Step> {
        self.counters().fetch_errors.add(1);
        self.end_badly(error, false)
    }

    /// Ends a fetch that the host has cancelled because [`Fetch::remaining`] ran out.
    pub fn time_out(self) -> Result<Step> {
        self.counters().fetch_timeouts.add(1);
        let (key, timeout) = (quoted(&self.leaderships[0].0.id.key), self.rules.timeout);
        let message = format!(
            "the fetch of {key} took longer than `timeout` ({timeout:?}); make the fetcher quicker, or raise that option"
        );
        self.end_badly(Error::new(ErrorKind::FetchTimeout, message), false)
    }

    fn end_badly(self, error: Error, shared: bool) -> Result<Step> {
        let (in_background, key) = (self.call.is_none(), self.leaderships[0].0.id.key.clone());
        let error = if lock(&self.fetch.0.result_options).is_failure_final { error.into_final() } else { error };
        self.end(|leaderships, Self { fetch, parents, began, .. }, now| {
            // A parent may catch the error, and build its result on that.
            parents.iter().for_each(|parent| parent.inherit_reads_of(fetch));
            let kind = match (error.is_final(), now.since(*began) >= SLOW_FAILURE) {
                (true, _) => FailureKind::Final,
                (false, true) => FailureKind::Slow,
                (false, false) => FailureKind::Quick,
            };
            let failure = Failure { kind, cause: error.message().to_owned() };
            let end = |(leadership, _): (Box<Leadership>, Tags)| match (fetch.is_private(), shared) {
                (true, _) => leadership.end(NoResult::Private, Notice::Failed(error.clone())),
                (false, false) => leadership.end(NoResult::Failed(&failure), Notice::Failed(error.clone())),
                (false, true) => leadership.fail(&error, &failure),
            };
            let received = leaderships.into_iter().map(end).filter(|received| *received).count();
            // A fetcher that gives up because the cache is closing is no news.
            if in_background && received == 0 && !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Closed) {
                let message = format!("a background fetch failed for {}: {}", quoted(&key), error.message());
                fetch.0.engine.services.logs.push(Log { level: Level::Warn, message, error: Some(error) });
            }
        })
    }

    fn end(mut self, settle: impl FnOnce(Leaderships, &Self, Time)) -> Result<Step> {
        if self.is_inherited() {
            return Err(Error::forked());
        }
        self.fetch.0.running.store(false, Relaxed);
        let services = &self.fetch.0.engine.services;
        let now = services.clock.now();
        let time = now.since(self.began);
        self.counters().fetch_micros.add(time.as_micros() as u64);
        self.counters().fetch_times.add(time);
        let keys = self.leaderships.iter().map(|(leadership, _)| &*leadership.id.key);
        services.sampler.note_fetch(&self.rules.name, keys, time);
        let go_on = || {
            settle(std::mem::take(&mut self.leaderships), &self, now);
            self.call.take().map_or(Ok(Step::Hits(Vec::new())), Call::step)
        };
        with_caller_io(go_on)
    }

    fn counters(&self) -> &Counters {
        self.fetch.0.engine.counters(&self.rules)
    }

    /// Whether this is a forked child's copy of its parent's permit.
    fn is_inherited(&self) -> bool {
        self.fetch.0.forks != forks()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (leaderships, call) = (std::mem::take(&mut self.leaderships), self.call.take());
        if self.is_inherited() {
            return std::mem::forget((leaderships, call));
        }
        self.fetch.0.running.store(false, Relaxed);
        drop(call);
        for (leadership, _) in leaderships {
            let reason = if self.fetch.is_private() { NoResult::Private } else { NoResult::Cancelled };
            leadership.end(
                reason,
                Notice::Failed(Error::new(ErrorKind::Cancelled, "the call's own fetch was abandoned before it ended")),
            );
        }
    }
}
