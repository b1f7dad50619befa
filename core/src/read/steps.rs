//! Takes a call from one [`Step`] to the next.

use tokio::time::Instant;

use super::call::Call;
use super::key_state::Stage;
use super::memory_read::MemoryRead;
use super::{Permit, Step};
use crate::error::{ErrorKind, Result};
use crate::host::Pending;
use crate::observe::{Phase, Trace};

/// A batch leases no more keys at once, since Redis has to renew each lease three times a second.
const LEASES_AT_ONCE: usize = 2000;

/// How far a call has got.
enum Progress {
    Answered,
    Fetch,
    Waiting,
}

impl Call {
    /// Begins a call for one key, with what the caller has already read from memory.
    pub(super) fn begin_with(&mut self, memory: MemoryRead) {
        self.admitted = 1;
        self.resolve(0, memory, None);
    }

    pub(super) fn step(mut self: Box<Self>) -> Result<Step> {
        let progress = self.advance();
        self.trace.as_ref().inspect(|trace| self.record(trace, &progress));
        match progress? {
            Progress::Waiting => Ok(Step::Wait(Pending::lazy(self.wait()))),
            progress => self.conclude(progress),
        }
    }

    async fn wait(mut self: Box<Self>) -> Result<Step> {
        loop {
            let wait = self.rules.wait();
            let deadline = (self.blocked > 0).then(|| *self.deadline.get_or_insert_with(|| Instant::now() + wait));
            let blocked_at = deadline.map(|_| Instant::now());
            let filled = std::future::poll_fn(|context| self.mailbox.poll_filled(context));
            let is_late = match deadline {
                Some(deadline) => tokio::select! {
                    biased;
                    () = filled => false,
                    () = self.engine.services.runtime.sleep_until(deadline) => true,
                },
                None => {
                    filled.await;
                    false
                }
            };
            if let Some(blocked_at) = blocked_at {
                *self.waited.get_or_insert_default() += blocked_at.elapsed();
            }
            let progress = if is_late { self.give_up_blocked_keys() } else { Ok(()) }.and_then(|()| self.advance());
            self.trace.as_ref().inspect(|trace| self.record(trace, &progress));
            match progress? {
                Progress::Waiting => {}
                progress => return self.conclude(progress),
            }
        }
    }

    fn phase(&self) -> Phase {
        let is_committing = self.admitted > self.asking + self.blocked + self.answered + self.leaderships.len();
        match (self.engine.fleet(), is_committing, self.asking) {
            (Some(_), true, _) => Phase::Store,
            (Some(_), false, 1..) if !self.rules.ttl.is_zero() => Phase::Lookup,
            _ => Phase::Wait,
        }
    }

    fn record(&self, trace: &Trace, progress: &Result<Progress>) {
        match progress {
            Ok(Progress::Waiting) => trace.enter(self.phase()),
            Ok(Progress::Fetch) => trace.end(Phase::without_answer),
            Ok(Progress::Answered) if self.served_stale => trace.end(|_| "stale"),
            Ok(Progress::Answered) => trace.end(Phase::with_answer),
            Err(error) if error.kind() == ErrorKind::FetchTimeout => trace.end(|_| "timeout"),
            Err(_) => trace.end(|_| "error"),
        }
    }

    fn give_up_blocked_keys(&mut self) -> Result<()> {
        for index in 0..self.admitted {
            if matches!(self.keys[index].stage, Stage::Blocked) {
                self.give_up(index)?;
            }
        }
        Ok(())
    }

    /// A batch fetches what it has claimed as soon as nothing more can come of asking. Were it to
    /// wait for others' fetches first, two overlapping batches would wait for each other.
    fn advance(&mut self) -> Result<Progress> {
        let room = if self.engine.fleet().is_some() { LEASES_AT_ONCE } else { usize::MAX };
        loop {
            while self.admitted < self.keys.len() && self.leaderships.len() + self.asking < room {
                let (index, state) = (self.admitted, &self.keys[self.admitted]);
                let memory = MemoryRead::new(&self.engine, &state.key, &self.rules, Some(state.hits));
                self.admitted += 1;
                self.resolve(index, memory, None);
            }
            let notices = self.mailbox.take();
            if notices.is_empty() {
                break;
            }
            // Redis can answer before the call has had to wait, and that must have a span too.
            if let Some(trace) = self.trace.as_ref().filter(|_| self.phase() != Phase::Wait) {
                trace.enter(self.phase());
            }
            let mut notices = notices.into_iter();
            let handled = notices.try_for_each(|(index, notice)| self.handle_notice(index, notice));
            notices.for_each(|(_, unread)| unread.discard(&self.engine));
            handled?;
            if self.answered + self.leaderships.len() == self.keys.len() {
                break;
            }
        }
        Ok(match (self.answered == self.keys.len(), self.asking, self.leaderships.len()) {
            (true, ..) => Progress::Answered,
            (false, 0, 1..) => Progress::Fetch,
            _ => Progress::Waiting,
        })
    }

    fn conclude(self: Box<Self>, progress: Progress) -> Result<Step> {
        if let Progress::Fetch = progress {
            return self.lead();
        }
        let answer = |index: &usize| match &self.keys[*index].stage {
            Stage::Answered(entry) => entry.clone(),
            _ => unreachable!("every key of the call is answered"),
        };
        Ok(match &self.batch {
            Some(batch) => Step::Hits(batch.key_indices.iter().map(answer).collect()),
            None => Step::Hit(answer(&0)),
        })
    }

    fn lead(mut self: Box<Self>) -> Result<Step> {
        let mut parent = self.parent.clone();
        // A request that has no old page to send runs its own handler.
        if !self.rules.background || (self.rules.is_for_pages() && !self.keys.iter().any(|key| key.refreshing)) {
            let permit = Permit::new(&mut self, parent);
            // The time spent in its own fetcher is not waiting.
            self.deadline = None;
            self.mailbox.set_busy();
            return Ok(Step::Lead(permit.followed_by(self)));
        }
        for position in 0..self.leaderships.len() {
            if !self.detach_fetch(self.leaderships[position].0) {
                self.leaderships[position].1.owner = None;
            }
        }
        parent.take_if(|_| self.leaderships.iter().all(|(_, leadership)| leadership.owner.is_none()));
        let permit = Permit::new(&mut self, parent);
        self.shares.iter().for_each(|share| share.let_go());
        // The result is checked later, since the fetch must start even if the call is about to fail.
        let next =
            if self.answered == self.keys.len() { self.step()? } else { Step::Wait(Pending::lazy(self.step_later())) };
        Ok(Step::Background(permit, Box::new(next)))
    }

    fn step_later(self: Box<Self>) -> futures_util::future::BoxFuture<'static, Result<Step>> {
        Box::pin(async {
            match self.step()? {
                Step::Wait(next) => next.await,
                step => Ok(step),
            }
        })
    }
}
