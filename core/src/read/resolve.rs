//! One key of a call: looking in memory, joining a flight, and acting on what the flight says.

use log::Level;

use super::Fetch;
use super::call::Call;
use super::inheritance::end_read;
use super::key_state::{KeyState, Stage};
use super::memory_read::MemoryRead;
use crate::engine::{JoinRequest, Joined, Leadership, Notice, Recipient, Sharing, Waiter};
use crate::entry::{Entry, Record};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::observe::CounterField;
use crate::options::Rules;
use crate::policy::{self, Verdict};
use crate::time::Time;
use crate::validity::KeyVersion;
use crate::validity::{Tags, Validity};

/// A flight looks up the tags only of the waiters that it had in time, so a caller may have to ask again.
const MOST_UNCHECKED_ENTRIES: u8 = 5;

/// An entry that Redis had, and the version that tells whether it is still current.
type Found = (Entry, Option<KeyVersion>);

impl Call {
    /// Answers the key from memory or from what Redis has `found`, or else joins a flight.
    pub(super) fn resolve(&mut self, index: usize, mut memory: MemoryRead, found: Option<Found>) {
        loop {
            let now = memory.now;
            match self.try_join(index, memory, found.as_ref()) {
                Joined::Waiting { waiter_id, blocked } => {
                    self.keys[index].waiter_id = Some(waiter_id);
                    if blocked {
                        self.block(index)
                    } else {
                        self.enter(index, Stage::Asking)
                    }
                    return;
                }
                Joined::Serve(entry) => {
                    if !self.keys[index].counted_as_miss {
                        self.count(if found.is_some() { |all| &all.redis_hits } else { |all| &all.memory_hits });
                    }
                    self.serve(index, entry, now);
                    return;
                }
                Joined::FetchPrivately => self.keys[index].private = true,
                Joined::LookAgain => {}
            }
            memory = self.read_memory(index);
        }
    }

    fn resolve_again(&mut self, index: usize, mut found: Option<Found>) {
        // A process learns of a pause when it connects, which its first calls have waited for.
        if let Some(paused) = self.engine.rules_if_paused(&self.rules) {
            self.rules = paused;
        }
        found.take_if(|_| self.rules.is_paused);
        let memory = self.read_memory(index);
        if self.baseline.is_none_or(|baseline| baseline.generation != self.engine.tiers.generation()) {
            // Judging the call as if it began now can only be stricter.
            self.baseline = self.engine.baseline(memory.now);
        }
        self.resolve(index, memory, found);
    }

    fn read_memory(&self, index: usize) -> MemoryRead {
        MemoryRead::new(&self.engine, &self.keys[index].key, &self.rules, None)
    }

    fn try_join(&mut self, index: usize, memory: MemoryRead, found: Option<&Found>) -> Joined {
        let (engine, rules, state, now) = (&self.engine, &*self.rules, &mut self.keys[index], memory.now);
        let check = |entry: &Entry| engine.tiers.check_for_reader(entry, &state.tags);
        for entry in found.map(|(entry, _)| entry).into_iter().chain(memory.entry.as_ref().map(|(entry, _)| entry)) {
            match check(entry) {
                Validity::Valid => {}
                // The flight looks the tags up when it reads the entry.
                Validity::Unknown if state.unchecked_entries < MOST_UNCHECKED_ENTRIES => state.unchecked_entries += 1,
                _ => state.rejected = Some(entry.id()),
            }
        }
        let suits = |entry: &Entry| check(entry) == Validity::Valid;
        let is_wanted = |entry: &Entry| !state.private && Some(entry.id()) != state.rejected && suits(entry);
        let (mut known, mut is_current) = (memory.entry.filter(|(entry, _)| is_wanted(entry)), true);
        if let Some((entry, key_version)) = found.filter(|(entry, _)| known.is_none() && is_wanted(entry)) {
            known = Some((entry.clone(), policy::judge(&entry.0, rules, now, 0, || engine.services.random.draw())));
            is_current = *key_version == Some(memory.key_version);
        }
        (state.old_entry, state.refreshing) = match known {
            Some((entry, _)) if rules.is_refresh => (Some(entry), false),
            Some((entry, Verdict::Serve)) => return Joined::Serve(entry),
            Some((entry, Verdict::Refresh)) if !is_current => return Joined::Serve(entry),
            Some((entry, verdict)) => (Some(entry), verdict == Verdict::Refresh),
            None => (None, false),
        };

        let request = JoinRequest {
            key: &state.key,
            sharing: match (state.private, rules.ttl.is_zero()) {
                (true, _) => Sharing::Private,
                (false, true) => Sharing::Unstored(rules.variant),
                (false, false) => Sharing::Stored(rules.variant),
            },
            key_version: memory.key_version,
            old_entry: state.old_entry.as_ref().filter(|_| is_current),
            is_refresh: rules.is_refresh,
            is_fallback: !rules.is_refresh
                && state.old_entry.as_ref().is_some_and(|old| policy::is_fallback(&old.0, rules, now)),
            skip: state.old_entry.as_ref().map(Entry::id).or(state.rejected),
            verifying: memory.unverified,
            accepts: &|entry| !rules.is_refresh && is_wanted(entry) && policy::is_servable(&entry.0, rules, now),
        };
        let waiter = Waiter {
            recipient: Recipient { mailbox: self.mailbox.clone(), index },
            thread: self.thread,
            blocking: self.blocking,
            refreshing: state.refreshing,
            has_fallback: state.old_entry.is_some(),
            timeout: rules.timeout,
            tags: state.tags.clone(),
            shares: match state.refreshing && rules.background && self.batch.is_none() {
                // The parent goes on with its own work, so it cannot spare its slot.
                true => engine.limits.shares(&rules.origin, std::iter::empty),
                false => self.shares.clone(),
            },
            baseline: self.baseline.filter(|_| !rules.is_refresh),
            invalidations: 0,
            slow_failures: 0,
        };
        engine.join(request, waiter)
    }

    pub(super) fn handle_notice(&mut self, index: usize, notice: Notice) -> Result<()> {
        let state = &mut self.keys[index];
        if matches!(state.stage, Stage::Answered(_)) {
            notice.discard(&self.engine);
            return Ok(());
        }
        if !matches!(notice, Notice::Blocked | Notice::LeaderFailed) {
            state.waiter_id = None;
        }
        match notice {
            Notice::Blocked => self.block(index),
            Notice::LeaderFailed => drop(self.fall_back(index)),
            Notice::Lead(election) => self.accept_lead(index, Leadership::new(&self.engine, *election)),
            Notice::Found(entry, key_version) if self.was_valid_for_call(&entry, &Tags::None) => {
                self.resolve_again(index, Some((entry, key_version)))
            }
            Notice::Fetched(entry)
                if self.was_valid_for_call(&entry, &self.keys[index].tags) && self.began_before_expiry_of(&entry) =>
            {
                self.count_miss(index, true);
                self.answer(index, entry);
            }
            Notice::Overtaken(entry, has_parts) => self.accept_overtaken(index, entry, has_parts),
            Notice::Own(entry) => self.answer(index, entry),
            Notice::Failed(error) => return self.fail(index, error),
            Notice::Private => {
                self.keys[index].private = true;
                self.resolve_again(index, None);
            }
            Notice::Found(..) | Notice::Fetched(_) | Notice::LookAgain => self.resolve_again(index, None),
        }
        Ok(())
    }

    fn accept_lead(&mut self, index: usize, leadership: Box<Leadership>) {
        if leadership.is_expired() || leadership.slots.iter().any(|slot| slot.is_in_background()) {
            drop(leadership);
            return self.resolve_again(index, None);
        }
        self.count_fetch(index);
        self.leaderships.push((index, leadership));
        self.enter(index, Stage::Leading);
    }

    fn accept_overtaken(&mut self, index: usize, entry: Entry, has_parts: bool) {
        for parent in &self.keys[index].parents {
            parent.inherit_brief_life();
            // Otherwise the parent hears for itself of the invalidation that overtook the result.
            if has_parts {
                parent.make_outdated();
            }
        }
        self.count_miss(index, true);
        self.answer(index, entry);
    }

    /// In the background, a refresher returns with the old value, and other leaders wait like anybody.
    /// Returns true if the call wants the fetch's outcome.
    pub(super) fn detach_fetch(&mut self, index: usize) -> bool {
        let served = self.serve_old_entry(index);
        if !served {
            self.enter(index, Stage::Blocked);
        }
        !served
    }

    pub(super) fn give_up(&mut self, index: usize) -> Result<()> {
        if self.fall_back(index) {
            return Ok(());
        }
        let (key, wait) = (quoted(&self.keys[index].key), self.rules.wait());
        let message = format!(
            "the fetch of {key} did not end within `wait` ({wait:?}, which is `timeout` unless set); make the fetcher quicker, or raise those options"
        );
        Err(Error::new(ErrorKind::FetchTimeout, message))
    }

    /// An entry that a later invalidation has ended still answers the calls from before that.
    fn was_valid_for_call(&self, entry: &Entry, tags: &Tags) -> bool {
        let tiers = &self.engine.tiers;
        self.ledger_version <= entry.0.stamp.version
            || (tiers.is_valid(entry) && tiers.is_valid_for_reader(entry, tags))
    }

    /// A commit can take longer than the entry lives, and callers go on joining meanwhile.
    fn began_before_expiry_of(&self, entry: &Entry) -> bool {
        self.began <= entry.0.born || self.began < policy::expiry(&entry.0, &self.rules)
    }

    fn block(&mut self, index: usize) {
        if self.serve_old_entry(index) {
            return self.count(|all| &all.memory_hits);
        }
        self.count_miss(index, true);
        self.enter(index, Stage::Blocked);
    }

    fn fail(&mut self, index: usize, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Overloaded {
            self.count(|all| &all.overloads);
        }
        let was_leading = matches!(self.keys[index].stage, Stage::Leading);
        if error.is_final() || !self.fall_back(index) {
            if !was_leading {
                // A parent that catches the error cannot learn what the failed fetcher had read.
                self.keys[index].parents.iter().for_each(Fetch::inherit_brief_life);
            }
            return Err(error);
        }
        if was_leading && !std::mem::replace(&mut self.logged_failure, true) {
            let message =
                format!("the old value of {} was served, since {}", quoted(&self.keys[index].key), error.message());
            self.engine.services.logs.write(Level::Warn, message);
        }
        Ok(())
    }

    fn serve_old_entry(&mut self, index: usize) -> bool {
        self.keys[index].refreshing && self.serve_if(index, policy::is_servable)
    }

    fn fall_back(&mut self, index: usize) -> bool {
        !self.rules.is_refresh && self.serve_if(index, policy::is_fallback)
    }

    fn serve_if(&mut self, index: usize, allows: fn(&Record, &Rules, Time) -> bool) -> bool {
        let now = self.engine.services.clock.now();
        let old_entry = self.keys[index].old_entry.take_if(|old_entry| allows(&old_entry.0, &self.rules, now));
        old_entry.map(|entry| self.serve(index, entry, now)).is_some()
    }

    /// Answers with an entry that was not fetched for this call.
    fn serve(&mut self, index: usize, entry: Entry, now: Time) {
        if now >= policy::expiry(&entry.0, &self.rules) {
            self.count(|all| &all.stale_serves);
            self.served_stale = true;
            self.keys[index].parents.iter().for_each(Fetch::inherit_brief_life);
        }
        self.answer(index, entry);
    }

    fn answer(&mut self, index: usize, entry: Entry) {
        if let Some(waiter_id) = self.keys[index].waiter_id.take() {
            self.engine.leave(&waiter_id);
        }
        let KeyState { key, tags, parents, .. } = &self.keys[index];
        let entry = end_read(&self.engine, &self.rules, key, tags, parents.iter(), entry);
        self.enter(index, Stage::Answered(entry));
    }

    fn count_fetch(&mut self, index: usize) {
        let (state, counters) = (&self.keys[index], self.engine.counters(&self.rules));
        match &state.old_entry {
            Some(old_entry) if state.refreshing => {
                counters.memory_hits.add(1);
                counters
                    .early_refreshes
                    .add((self.engine.services.clock.now() < policy::expiry(&old_entry.0, &self.rules)).into());
            }
            _ => self.count_miss(index, false),
        }
    }

    fn count_miss(&mut self, index: usize, coalesced: bool) {
        if !std::mem::replace(&mut self.keys[index].counted_as_miss, true) {
            self.count(|all| &all.misses);
            if coalesced {
                self.count(|all| &all.coalesced);
            }
        }
    }

    fn count(&self, field: CounterField) {
        field(self.engine.counters(&self.rules)).add(1);
    }
}
