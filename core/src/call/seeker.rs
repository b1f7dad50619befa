//! One key of a call: looking in memory, joining a flight, and acting on what the flight says.

use std::sync::Arc;

use log::Level;
use smallvec::SmallVec;

use super::inheritance::end_read;
use super::sight::Sight;
use super::{Call, Caller, Fetch, Request};
use crate::engine::{Joined, Lane, Notice, Place, Recipient, Seat, Wish};
use crate::entry::{Entry, Record};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::memory::Mark;
use crate::options::Rules;
use crate::policy::{self, Verdict};
use crate::stats::Figure;
use crate::tags::Tags;
use crate::time::Time;

pub(super) struct Seeker {
    pub key: Arc<str>,
    pub tags: Tags,
    /// The fetches that inherit from the answer.
    pub parents: SmallVec<[Fetch; 1]>,
    pub stage: Stage,
    pub place: Option<Place>,
    /// An entry that is too old, or due for a refresh, to fall back on.
    held: Option<Entry>,
    refreshing: bool,
    rejected: Option<u64>,
    /// The hits that the key's last ticket served.
    pub hits: u32,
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

/// An entry that Redis had, and the mark that tells whether it is still current.
type Found = (Entry, Option<Mark>);

impl Seeker {
    pub fn new(request: &Request<'_>, tags: Tags, caller: &Caller) -> Self {
        Self {
            key: request.key.into(),
            tags,
            parents: request.running_parents(caller).cloned().collect(),
            stage: Stage::New,
            place: None,
            held: None,
            refreshing: false,
            rejected: request.rejected,
            hits: request.hits,
            private: caller.private,
            counted_as_miss: false,
        }
    }
}

impl Call {
    /// Answers the key from memory or from what Redis has `found`, or else takes a seat in a flight.
    pub(super) fn look(&mut self, index: usize, mut sight: Sight, found: Option<Found>) {
        loop {
            let now = sight.now;
            match self.seek(index, sight, found.as_ref()) {
                Joined::Seated { place, blocked } => {
                    self.seekers[index].place = Some(place);
                    if blocked {
                        self.block(index)
                    } else {
                        self.enter(index, Stage::Asking)
                    }
                    return;
                }
                Joined::Serve(entry) => {
                    if !self.seekers[index].counted_as_miss {
                        self.count(if found.is_some() { |all| &all.redis_hits } else { |all| &all.memory_hits });
                    }
                    self.serve(index, entry, now);
                    return;
                }
                Joined::FetchPrivately => self.seekers[index].private = true,
                Joined::LookAgain => {}
            }
            sight = self.sight(index);
        }
    }

    fn look_again(&mut self, index: usize, found: Option<Found>) {
        self.look(index, self.sight(index), found);
    }

    fn sight(&self, index: usize) -> Sight {
        Sight::of(&self.engine, &self.seekers[index].key, &self.rules, None)
    }

    fn seek(&mut self, index: usize, sight: Sight, found: Option<&Found>) -> Joined {
        let (engine, rules, seeker, now) = (&self.engine, &*self.rules, &mut self.seekers[index], sight.now);
        let suits = |entry: &Entry| engine.tiers.suits_reader(entry, &seeker.tags);
        let candidates = found.map(|(entry, _)| entry).into_iter().chain(sight.entry.as_ref().map(|(entry, _)| entry));
        if let Some(unsuited) = candidates.into_iter().find(|entry| !suits(entry)) {
            seeker.rejected = Some(unsuited.id());
        }
        let is_wanted = |entry: &Entry| !seeker.private && Some(entry.id()) != seeker.rejected && suits(entry);
        let (mut known, mut is_current) = (sight.entry.filter(|(entry, _)| is_wanted(entry)), true);
        if let Some((entry, mark)) = found.filter(|(entry, _)| known.is_none() && is_wanted(entry)) {
            known = Some((entry.clone(), policy::judge(&entry.0, rules, now, 0, || engine.services.random.draw())));
            is_current = *mark == Some(sight.mark);
        }
        (seeker.held, seeker.refreshing) = match known {
            Some((entry, Verdict::Serve)) => return Joined::Serve(entry),
            Some((entry, Verdict::Refresh)) if !is_current => return Joined::Serve(entry),
            Some((entry, verdict)) => (Some(entry), verdict == Verdict::Refresh),
            None => (None, false),
        };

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
            accepts: &|entry| is_wanted(entry) && policy::is_servable(&entry.0, rules, now),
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
        engine.join(wish, seat)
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
                self.claims.push((index, claim));
                self.enter(index, Stage::Leading);
            }
            Notice::Found(entry, mark) if self.admits(&entry, &Tags::None) => {
                self.look_again(index, Some((entry, mark)))
            }
            Notice::Fetched(entry)
                if self.admits(&entry, &self.seekers[index].tags) && self.came_in_time_for(&entry) =>
            {
                self.count_miss(index, true);
                self.answer(index, entry);
            }
            Notice::Own(entry) => self.answer(index, entry),
            Notice::Failed(error) => return self.fail(index, error),
            Notice::Private => {
                self.seekers[index].private = true;
                self.look_again(index, None);
            }
            Notice::Lead(_) | Notice::Found(..) | Notice::Fetched(_) | Notice::LookAgain => {
                self.look_again(index, None)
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
    fn admits(&self, entry: &Entry, tags: &Tags) -> bool {
        let tiers = &self.engine.tiers;
        self.ledger_version <= entry.0.stamp.version || (tiers.is_valid(entry) && tiers.suits_reader(entry, tags))
    }

    /// A commit can take longer than the entry lives, and callers go on joining meanwhile.
    fn came_in_time_for(&self, entry: &Entry) -> bool {
        self.began <= entry.0.born || self.began < policy::expiry(&entry.0, &self.rules)
    }

    fn block(&mut self, index: usize) {
        if self.serve_held(index) {
            return self.count(|all| &all.memory_hits);
        }
        self.count_miss(index, true);
        self.enter(index, Stage::Blocked);
    }

    fn fail(&mut self, index: usize, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Overloaded {
            self.count(|all| &all.overloads);
        }
        let was_leading = matches!(self.seekers[index].stage, Stage::Leading);
        if !self.fall_back(index) {
            if !was_leading {
                // A parent that catches the error cannot learn what the failed fetcher had read.
                self.seekers[index].parents.iter().for_each(Fetch::inherit_brief_life);
            }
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
        let now = self.engine.services.clock.now();
        let held = self.seekers[index].held.take_if(|held| allows(&held.0, &self.rules, now));
        held.map(|entry| self.serve(index, entry, now)).is_some()
    }

    /// Answers with an entry that was not fetched for this call.
    fn serve(&mut self, index: usize, entry: Entry, now: Time) {
        if now >= policy::expiry(&entry.0, &self.rules) {
            self.count(|all| &all.stale_serves);
            self.seekers[index].parents.iter().for_each(Fetch::inherit_brief_life);
        }
        self.answer(index, entry);
    }

    fn answer(&mut self, index: usize, entry: Entry) {
        if let Some(place) = self.seekers[index].place.take() {
            self.engine.leave(&place);
        }
        let Seeker { key, tags, parents, .. } = &self.seekers[index];
        let entry = end_read(&self.engine, &self.rules, key, tags, parents.iter(), entry);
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
            self.count(|all| &all.misses);
            if coalesced {
                self.count(|all| &all.coalesced);
            }
        }
    }

    fn count(&self, figure: Figure) {
        figure(&self.engine.services.counters).add(1);
    }
}
