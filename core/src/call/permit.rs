use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;
use tokio::time::Instant;

use super::fetch::{Context, Keys};
use super::{Call, Fetch, Step};
use crate::engine::{Claim, Fetched, Notice, Setback, SlotShare};
use crate::entry::{Value, Windows};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::host::{forks, gathered, lock};
use crate::options::Rules;
use crate::policy;
use crate::tags::Tags;
use crate::time::Time;

/// Leave to run the fetcher, for one key or for several of a batch. Any thread may end it.
///
/// Each way of ending it returns the call's next step. In the background there is no call to go on
/// with, so that is an empty [`Step::Hits`], or else a failure that no caller received, to be logged.
/// Dropping the permit cancels the fetch, and the newest waiter takes over.
#[must_use = "dropping a permit cancels its fetch"]
pub struct Permit {
    fetch: Fetch,
    wanted: SmallVec<[usize; 1]>,
    /// Empty once the permit has ended.
    claims: Claims,
    /// The call that goes on afterwards, unless the fetch is in the background.
    call: Option<Box<Call>>,
    rules: Arc<Rules>,
    began: Time,
}

/// Each with its key's own tags.
type Claims = SmallVec<[(Box<Claim>, Tags); 1]>;

impl Permit {
    /// Takes the claims that the call has gathered.
    pub(super) fn new(call: &mut Call, parent: Option<Fetch>) -> Self {
        call.claims.sort_unstable_by_key(|(index, _)| *index);
        let (mut wanted, mut claims) = (SmallVec::new(), Claims::new());
        for (index, claim) in std::mem::take(&mut call.claims) {
            wanted.push(index);
            claims.push((claim, call.seekers[index].tags.clone()));
        }
        let first = &claims[0].0;
        let context = Context {
            engine: call.engine.clone(),
            parent,
            variant: call.rules.variant,
            keys: match claims.len() {
                1 => Keys::One(first.id.key.clone()),
                _ => Keys::Many(claims.iter().map(|(claim, _)| claim.id.key.clone()).collect()),
            },
            deadline: claims.iter().map(|(claim, _)| claim.deadline).fold(first.deadline, Ord::min),
            previous: first.previous.clone().filter(|_| !call.is_batch),
            share: first.slot.as_ref().map(|slot| Arc::new(SlotShare::holding(slot))),
            running: AtomicBool::new(true),
            forks: forks(),
            wishes: Mutex::default(),
        };
        let services = &call.engine.services;
        services.counters.fetches.add(1);
        Self {
            fetch: Fetch(Arc::new(context)),
            wanted,
            claims,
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

    /// In a batch, the positions of the requests to fetch, in ascending order.
    pub fn wanted(&self) -> &[usize] {
        &self.wanted
    }

    /// Says that the fetcher runs on another thread than the one that looked the key up, so that
    /// blocking callers on that one can wait for it.
    pub fn leave_thread(&self) {
        if !self.is_inherited() {
            self.claims.iter().for_each(|(claim, _)| claim.leave_thread());
        }
    }

    /// Ends the fetch of one key with its result. Past `timeout`, only the fetch's own caller gets it.
    pub fn complete(self, value: impl Into<Value>) -> Result<Step> {
        self.complete_each([value.into()].into_iter())
    }

    /// Ends a batch's fetch, with a value for each of [`wanted`](Self::wanted).
    pub fn complete_many(self, values: Vec<Value>) -> Result<Step> {
        self.complete_each(values.into_iter())
    }

    fn complete_each(self, values: impl ExactSizeIterator<Item = Value>) -> Result<Step> {
        if values.len() != self.wanted.len() {
            let message = format!("the fetcher gave {} values for {} keys", values.len(), self.wanted.len());
            return self.fail(Error::new(ErrorKind::InvalidValue, message));
        }
        self.end(|claims, Self { fetch, rules, began, .. }, now| {
            let (services, ended) = (&fetch.0.engine.services, Instant::now());
            services.counters.fetch_timeouts.add((ended >= fetch.0.deadline).into());
            let wishes = lock(&fetch.0.wishes).clone();
            let windows = Windows {
                stale: wishes.stale.unwrap_or(rules.windows.stale),
                stale_if_error: wishes.stale_if_error.unwrap_or(rules.windows.stale_if_error),
            };
            for ((claim, tags), value) in claims.into_iter().zip(values) {
                let ttl = match (value.found, wishes.ttl) {
                    (true, ttl) => ttl.unwrap_or(rules.ttl),
                    // One `ttl` for a whole batch is not meant for the ids that it left out.
                    (false, Some(ttl)) if matches!(fetch.0.keys, Keys::Many(_)) => ttl.min(rules.negative_ttl()),
                    (false, ttl) => ttl.unwrap_or(rules.negative_ttl()),
                };
                let ttl = wishes.ttl_limit.map_or(ttl, |limit| ttl.min(limit));
                let life = policy::jittered(ttl, rules.jitter, services.random.draw());
                claim.complete(Fetched {
                    value,
                    life,
                    windows,
                    ended: (now, ended),
                    fetch_time: now.since(*began),
                    tags: tags.union(&wishes.tags),
                    private: wishes.private,
                });
            }
            Ok(())
        })
    }

    /// Ends the fetch with an error, which this process's waiters get too, unless they have a fallback.
    pub fn fail(self, error: Error) -> Result<Step> {
        self.fetch.0.engine.services.counters.fetch_errors.add(1);
        self.end_badly(error, true)
    }

    /// Ends the fetch with an error that is not shared: waiters take over one at a time.
    pub fn fail_alone(self, error: Error) -> Result<Step> {
        self.fetch.0.engine.services.counters.fetch_errors.add(1);
        self.end_badly(error, false)
    }

    /// Ends a fetch that the host has cancelled because [`Fetch::remaining`] ran out.
    pub fn time_out(self) -> Result<Step> {
        self.fetch.0.engine.services.counters.fetch_timeouts.add(1);
        let (key, timeout) = (quoted(&self.claims[0].0.id.key), self.rules.timeout);
        let message = format!(
            "the fetch of {key} took longer than `timeout` ({timeout:?}); make the fetcher quicker, or raise that option"
        );
        self.end_badly(Error::new(ErrorKind::FetchTimeout, message), false)
    }

    fn end_badly(self, error: Error, shared: bool) -> Result<Step> {
        let in_background = self.call.is_none();
        self.end(|claims, Self { fetch, .. }, _| {
            let end = |(claim, _): (Box<Claim>, Tags)| match (fetch.is_private(), shared) {
                (true, _) => claim.end(Setback::Private, Notice::Failed(error.clone())),
                (false, false) => claim.end(Setback::Failed, Notice::Failed(error.clone())),
                (false, true) => claim.fail(&error),
            };
            let received = claims.into_iter().map(end).filter(|received| *received).count();
            if in_background && received == 0 { Err(error) } else { Ok(()) }
        })
    }

    fn end(mut self, settle: impl FnOnce(Claims, &Self, Time) -> Result<()>) -> Result<Step> {
        if self.is_inherited() {
            return Err(Error::forked());
        }
        self.fetch.0.running.store(false, Relaxed);
        let services = &self.fetch.0.engine.services;
        let now = services.clock.now();
        services.counters.fetch_micros.add(now.since(self.began).as_micros() as u64);
        let go_on = || {
            settle(std::mem::take(&mut self.claims), &self, now)?;
            self.call.take().map_or(Ok(Step::Hits(Vec::new())), Call::step)
        };
        gathered(go_on).0
    }

    /// Whether this is a forked child's copy of its parent's permit.
    fn is_inherited(&self) -> bool {
        self.fetch.0.forks != forks()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (claims, call) = (std::mem::take(&mut self.claims), self.call.take());
        if self.is_inherited() {
            return std::mem::forget((claims, call));
        }
        self.fetch.0.running.store(false, Relaxed);
        drop(call);
        for (claim, _) in claims {
            let setback = if self.fetch.is_private() { Setback::Private } else { Setback::Cancelled };
            claim.end(
                setback,
                Notice::Failed(Error::new(ErrorKind::Cancelled, "the call's own fetch was abandoned before it ended")),
            );
        }
    }
}
