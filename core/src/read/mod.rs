//! A read-through call, from its caller's side: for one key or a batch, as a series of steps.
//!
//! The core decides when to fetch; the binding runs the fetcher, on its own thread or loop.

mod fetch;
mod inheritance;
mod key_state;
mod lookup;
mod memory_read;
mod permit;

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

pub use fetch::{Entered, Fetch};
use key_state::{KeyState, Stage};
pub use lookup::{Caller, Request};
pub(crate) use lookup::{lookup, lookup_many};
use memory_read::MemoryRead;
pub use permit::Permit;

use crate::engine::{Engine, Leadership, Mailbox, SlotShare};
use crate::entry::Entry;
use crate::error::Result;
use crate::host::{Pending, this_thread};
use crate::options::Rules;
use crate::time::Time;

/// A batch leases no more keys at once, since Redis has to renew each lease three times a second.
const LEASES_AT_ONCE: usize = 2000;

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

type KeyStates = SmallVec<[KeyState; 1]>;

/// Dropping it leaves all its flights.
struct Call {
    engine: Arc<Engine>,
    rules: Arc<Rules>,
    parent: Option<Fetch>,
    thread: usize,
    blocking: bool,
    batch: Option<Batch>,
    share: Option<Arc<SlotShare>>,
    /// The ledger's version when the call began.
    ledger_version: u64,
    began: Time,
    mailbox: Arc<Mailbox>,
    keys: KeyStates,
    /// Leaderships for the next run of the fetcher, by state.
    leaderships: SmallVec<[(usize, Box<Leadership>); 1]>,
    /// How many keys have begun, and how many are in each stage.
    admitted: usize,
    asking: usize,
    blocked: usize,
    answered: usize,
    /// The end of `wait`, once a state is blocked.
    deadline: Option<Instant>,
    logged_failure: bool,
}

/// Relates a batch's requests, in which a key may repeat, to its distinct keys.
#[derive(Default)]
struct Batch {
    /// For each request, the index of its key.
    key_indices: Vec<usize>,
    /// For each key, the position of its first request.
    first_positions: Vec<usize>,
}

/// Where a call has got to.
enum Progress {
    Answered,
    Fetch,
    Waiting,
}

impl Call {
    fn new(engine: &Arc<Engine>, rules: &Arc<Rules>, keys: KeyStates, caller: Caller, began: Time) -> Box<Self> {
        let lent = || keys.iter().flat_map(|state| &state.parents).find_map(|parent| parent.slot_share(engine));
        Box::new(Self {
            share: engine.has_slots().then(|| lent().unwrap_or_default()),
            keys,
            engine: engine.clone(),
            rules: rules.clone(),
            parent: caller.parent,
            thread: this_thread(),
            blocking: caller.blocking,
            batch: None,
            ledger_version: engine.tiers.ledger.version(),
            began,
            mailbox: Arc::default(),
            leaderships: SmallVec::new(),
            admitted: 0,
            asking: 0,
            blocked: 0,
            answered: 0,
            deadline: None,
            logged_failure: false,
        })
    }

    /// Begins a call for one key, with what the caller has already read from memory.
    fn begin_with(&mut self, memory: MemoryRead) {
        self.admitted = 1;
        self.resolve(0, memory, None);
    }

    fn step(mut self: Box<Self>) -> Result<Step> {
        match self.advance()? {
            Progress::Waiting => Ok(Step::Wait(Pending::lazy(self.wait()))),
            progress => self.conclude(progress),
        }
    }

    async fn wait(mut self: Box<Self>) -> Result<Step> {
        loop {
            let wait = self.rules.wait();
            let deadline = (self.blocked > 0).then(|| *self.deadline.get_or_insert_with(|| Instant::now() + wait));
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
            for index in 0..if is_late { self.admitted } else { 0 } {
                if matches!(self.keys[index].stage, Stage::Blocked) {
                    self.give_up(index)?;
                }
            }
            match self.advance()? {
                Progress::Waiting => {}
                progress => return self.conclude(progress),
            }
        }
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
            notices.into_iter().try_for_each(|(index, notice)| self.handle_notice(index, notice))?;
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
        if !self.rules.background {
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
        // Not looked at yet: the fetch must start even if the call is about to fail.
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

    fn enter(&mut self, index: usize, stage: Stage) {
        let left = std::mem::replace(&mut self.keys[index].stage, stage);
        self.asking -= usize::from(matches!(left, Stage::Asking));
        self.blocked -= usize::from(matches!(left, Stage::Blocked));
        match self.keys[index].stage {
            Stage::Asking => self.asking += 1,
            Stage::Blocked => self.blocked += 1,
            Stage::Answered(_) => self.answered += 1,
            Stage::New | Stage::Leading => {}
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.keys
            .iter()
            .filter_map(|state| state.waiter_id.as_ref())
            .for_each(|waiter_id| self.engine.leave(waiter_id));
        drop(self.mailbox.close());
    }
}
