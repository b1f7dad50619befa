//! One key of a call: looking in memory, joining a flight, and acting on what the flight says.

use std::sync::Arc;

use log::Level;

use super::{Call, Request};
use crate::engine::{Engine, Joined, Lane, Notice, Place, Recipient, Seat, Wish};
use crate::entry::{Entry, Record};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::memory::Mark;
use crate::options::Rules;
use crate::policy::{self, Verdict};
use crate::tags::Tags;
use crate::tiers::Recalled;
use crate::time::Time;

pub(super) struct Seeker {
    pub key: Arc<str>,
    pub tags: Tags,
    pub stage: Stage,
    pub place: Option<Place>,
    /// An entry that is too old, or due for a refresh, to fall back on.
    held: Option<Entry>,
    refreshing: bool,
    rejected: Option<u64>,
    hits: u32,
    private: bool,
    counted_as_miss: bool,
}

pub(super) enum Stage {
    New,
    /// Its flight is asking Redis, or queueing on this call's behalf. That ends soon, by itself.
    Asking,
    /// It waits for a fetch that this call does not run inline, for as long as `wait`.
    Blocked,
    /// This call has the claim, or is committing its result.
    Leading,
    Answered(Entry),
}

/// What the memory tier has for a reader.
pub(super) struct Sight {
    pub entry: Option<(Entry, Verdict)>,
    mark: Mark,
    suspect: bool,
}

impl Sight {
    pub fn of(engine: &Engine, key: &str, rules: &Rules, hits: u32) -> Self {
        let (mark, now) = (engine.tiers.memory.words.mark(key), engine.services.clock.now());
        match engine.tiers.recall(key, rules.variant, now) {
            Recalled::Trusted(resident, _) if !rules.ttl.is_zero() => {
                let verdict = policy::judge(&resident.entry.0, rules, now, hits, || engine.services.random.draw());
                Self { entry: Some((resident.entry, verdict)), mark, suspect: false }
            }
            recalled => Self { entry: None, mark, suspect: matches!(recalled, Recalled::Suspect(_)) },
        }
    }
}

impl Seeker {
    pub fn new(request: &Request<'_>, rules: &Rules, private: bool) -> Result<Self> {
        let tags = rules.tags.union(&Tags::parse(request.tags)?);
        let Request { key, hits, rejected, .. } = *request;
        Ok(Self {
            key: key.into(),
            tags,
            stage: Stage::New,
            place: None,
            held: None,
            refreshing: false,
            rejected,
            hits,
            private,
            counted_as_miss: false,
        })
    }
}

impl Call {
    /// Answers the key from memory or from what Redis has `found`, or else takes a seat in a flight.
    pub(super) fn look(&mut self, index: usize, mut sight: Option<Sight>, found: Option<(Entry, Option<Mark>)>) {
        let (engine, rules) = (self.engine.clone(), self.rules.clone());
        let counters = &engine.services.counters;
        loop {
            let seeker = &mut self.seekers[index];
            let sight = sight
                .take()
                .unwrap_or_else(|| Sight::of(&engine, &seeker.key, &rules, std::mem::take(&mut seeker.hits)));
            let now = engine.services.clock.now();
            let is_wanted = |entry: &Entry| !seeker.private && Some(entry.id()) != seeker.rejected;
            let (mut known, mut is_current) = (sight.entry.filter(|(entry, _)| is_wanted(entry)), true);
            if let Some((entry, mark)) = found.as_ref().filter(|(entry, _)| known.is_none() && is_wanted(entry)) {
                known =
                    Some((entry.clone(), policy::judge(&entry.0, &rules, now, 0, || engine.services.random.draw())));
                is_current = *mark == Some(sight.mark);
            }
            let hits = if found.is_some() { &counters.redis_hits } else { &counters.memory_hits };
            match known {
                Some((entry, verdict)) if verdict == Verdict::Serve || (verdict == Verdict::Refresh && !is_current) => {
                    hits.add((!seeker.counted_as_miss).into());
                    return self.serve(index, entry);
                }
                Some((entry, verdict)) => (seeker.held, seeker.refreshing) = (Some(entry), verdict == Verdict::Refresh),
                None => (seeker.held, seeker.refreshing) = (None, false),
            }

            let wish = Wish {
                key: &seeker.key,
                lane: match (seeker.private, rules.ttl.is_zero()) {
                    (true, _) => Lane::Private,
                    (false, true) => Lane::Unstored(rules.variant),
                    (false, false) => Lane::Stored(rules.variant),
                },
                mark: sight.mark,
                held: seeker.held.as_ref().filter(|_| is_current),
                skip: seeker.held.as_ref().map(Entry::id).or(seeker.rejected),
                verifying: sight.suspect,
                accepts: &|entry| Some(entry.id()) != seeker.rejected && policy::is_servable(&entry.0, &rules, now),
            };
            let seat = Seat {
                recipient: Recipient { mailbox: self.mailbox.clone(), index },
                thread: self.thread,
                blocking: self.blocking,
                refreshing: seeker.refreshing,
                has_fallback: seeker.held.is_some(),
                timeout: rules.timeout,
                tags: seeker.tags.clone(),
                share: self.share.clone(),
                invalidations: 0,
            };
            match engine.join(wish, seat) {
                Joined::Seated { place, blocked, undriven } => {
                    seeker.place = Some(place);
                    match undriven {
                        Some(flight) if self.blocking && !self.is_batch && engine.fleet().is_some() => {
                            self.put_off = Some(flight)
                        }
                        Some(flight) => engine.drive(flight, false),
                        None => {}
                    }
                    return if blocked { self.block(index) } else { self.enter(index, Stage::Asking) };
                }
                Joined::Serve(entry) => {
                    hits.add((!seeker.counted_as_miss).into());
                    return self.serve(index, entry);
                }
                Joined::FetchPrivately => seeker.private = true,
                Joined::LookAgain => {}
            }
        }
    }

    pub(super) fn heed(&mut self, index: usize, notice: Notice) -> Result<()> {
        let seeker = &mut self.seekers[index];
        if matches!(seeker.stage, Stage::Answered(_)) {
            return Ok(());
        }
        if !matches!(notice, Notice::Blocked | Notice::Setback) {
            seeker.place = None;
        }
        match notice {
            Notice::Blocked => self.block(index),
            Notice::Setback => drop(self.fall_back(index)),
            Notice::Lead(claim) if !claim.is_expired() => {
                self.count_fetch(index);
                self.claims.push((index, *claim));
                self.enter(index, Stage::Leading);
            }
            Notice::Found(entry, mark) if self.admits(&entry) => self.look(index, None, Some((entry, mark))),
            Notice::Fetched(entry) if self.admits(&entry) && self.came_in_time_for(&entry) => {
                self.count_miss(index, true);
                self.answer(index, entry);
            }
            Notice::Own(entry) => self.answer(index, entry),
            Notice::Failed(error) => return self.fail(index, error),
            Notice::Private => {
                self.seekers[index].private = true;
                self.look(index, None, None);
            }
            Notice::Lead(_) | Notice::Found(..) | Notice::Fetched(_) | Notice::LookAgain => {
                self.look(index, None, None)
            }
        }
        Ok(())
    }

    /// In the background, a refresher goes home with the old value, and other leaders wait like anybody.
    /// True if the call wants the fetch's outcome.
    pub(super) fn step_back(&mut self, index: usize) -> bool {
        let served = self.serve_held(index);
        if !served {
            self.enter(index, Stage::Blocked);
        }
        !served
    }

    pub(super) fn give_up(&mut self, index: usize) -> Result<()> {
        if self.fall_back(index) {
            return Ok(());
        }
        let (key, wait) = (quoted(&self.seekers[index].key), self.rules.wait());
        let message = format!(
            "the fetch of {key} did not end within `wait` ({wait:?}, which is `timeout` unless set); make the fetcher quicker, or raise those options"
        );
        Err(Error::new(ErrorKind::FetchTimeout, message))
    }

    /// An entry that a later invalidation has ended still answers the calls from before that.
    fn admits(&self, entry: &Entry) -> bool {
        self.ledger_version <= entry.0.stamp.version || self.engine.tiers.is_valid(entry)
    }

    /// A commit can take longer than the entry lives, and callers go on joining meanwhile.
    fn came_in_time_for(&self, entry: &Entry) -> bool {
        self.began <= entry.0.born || self.began < policy::expiry(&entry.0, &self.rules)
    }

    fn block(&mut self, index: usize) {
        if self.serve_held(index) {
            return self.engine.services.counters.memory_hits.add(1);
        }
        self.count_miss(index, true);
        self.enter(index, Stage::Blocked);
    }

    fn fail(&mut self, index: usize, error: Error) -> Result<()> {
        self.engine.services.counters.overloads.add((error.kind() == ErrorKind::Overloaded).into());
        let was_leading = matches!(self.seekers[index].stage, Stage::Leading);
        if !self.fall_back(index) {
            return Err(error);
        }
        if was_leading && !std::mem::replace(&mut self.logged_failure, true) {
            let message =
                format!("the old value of {} was served, since {}", quoted(&self.seekers[index].key), error.message());
            self.engine.services.logs.write(Level::Warn, message);
        }
        Ok(())
    }

    fn serve_held(&mut self, index: usize) -> bool {
        self.seekers[index].refreshing && self.serve_if(index, policy::is_servable)
    }

    fn fall_back(&mut self, index: usize) -> bool {
        self.serve_if(index, policy::is_fallback)
    }

    fn serve_if(&mut self, index: usize, allows: fn(&Record, &Rules, Time) -> bool) -> bool {
        let held =
            self.seekers[index].held.take_if(|held| allows(&held.0, &self.rules, self.engine.services.clock.now()));
        held.map(|entry| self.serve(index, entry)).is_some()
    }

    /// Answers with an entry that was not fetched for this call.
    fn serve(&mut self, index: usize, entry: Entry) {
        let services = &self.engine.services;
        services.counters.stale_serves.add((services.clock.now() >= policy::expiry(&entry.0, &self.rules)).into());
        self.answer(index, entry);
    }

    fn answer(&mut self, index: usize, entry: Entry) {
        if let Some(place) = self.seekers[index].place.take() {
            self.engine.leave(&place);
        }
        if let Some(parent) = &self.parent {
            parent.inherit(&entry.0.tags);
        }
        self.enter(index, Stage::Answered(entry));
    }

    fn count_fetch(&mut self, index: usize) {
        let (seeker, services) = (&self.seekers[index], &self.engine.services);
        match &seeker.held {
            Some(held) if seeker.refreshing => {
                services.counters.memory_hits.add(1);
                services
                    .counters
                    .early_refreshes
                    .add((services.clock.now() < policy::expiry(&held.0, &self.rules)).into());
            }
            _ => self.count_miss(index, false),
        }
    }

    fn count_miss(&mut self, index: usize, coalesced: bool) {
        if !std::mem::replace(&mut self.seekers[index].counted_as_miss, true) {
            self.engine.services.counters.misses.add(1);
            self.engine.services.counters.coalesced.add(coalesced.into());
        }
    }
}
