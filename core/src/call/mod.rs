//! A read-through call, from its caller's side: for one key or a batch, as a series of steps.
//!
//! The core decides when to fetch; the binding runs the fetcher, on its own thread or loop.

mod fetch;
mod permit;
mod ride;
mod seeker;

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

pub use fetch::{Entered, Fetch};
pub use permit::Permit;
use ride::Group;
pub use ride::Ride;
use seeker::{Seeker, Sight, Stage};

use crate::engine::{Claim, Engine, Mailbox, SlotShare};
use crate::entry::Entry;
use crate::error::Result;
use crate::host::{Pending, this_thread};
use crate::limits;
use crate::options::Rules;
use crate::policy::Verdict;
use crate::tags::Tags;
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

/// One key to look up.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The key.
    pub key: &'a str,
    /// This key's own tags, besides those of the options.
    pub tags: &'a [String],
    /// The hits that the key's last ticket served. XFetch draws for them too.
    pub hits: u32,
    /// The [`Entry::id`] of an answer that could not be decoded. It counts as a miss.
    pub rejected: Option<u64>,
}

impl<'a> Request<'a> {
    /// A first request for `key`.
    pub fn new(key: &'a str) -> Self {
        Self { key, tags: &[], hits: 0, rejected: None }
    }

    /// On a hit too, or a wrong call would work until its entry expired.
    fn check_tags(&self, rules: &Rules) -> Result<()> {
        self.tags.iter().try_for_each(|tag| limits::check_name("tag", tag))?;
        let most = rules.tags.hashes().len() + self.tags.len();
        if most > limits::TAGS && rules.tags.union(&Tags::parse(self.tags)?) == Tags::Any {
            return limits::check_tag_count(most);
        }
        Ok(())
    }
}

/// Who makes a call.
#[derive(Clone, Default)]
pub struct Caller {
    /// The fetch inside which the call is made. It inherits the answer's tags, and lends its slot.
    pub parent: Option<Fetch>,
    /// Whether the call blocks its thread while it waits.
    pub blocking: bool,
    /// Whether it fetches for itself alone, and neither reads nor stores anything.
    pub private: bool,
}

pub(crate) fn lookup(engine: &Arc<Engine>, rules: &Arc<Rules>, request: Request<'_>, caller: Caller) -> Result<Step> {
    match begin(engine, rules, request, caller)? {
        Begun::Hit(entry) => Ok(Step::Hit(entry)),
        Begun::Call { call, .. } => call.step(),
    }
}

pub(crate) fn lookup_with_ride(
    engine: &Arc<Engine>,
    rules: &Arc<Rules>,
    request: Request<'_>,
) -> Result<(Step, Option<Ride>)> {
    let blank = engine.tiers.memory.words.blank_ticket(request.key);
    match begin(engine, rules, request, Caller::default())? {
        Begun::Hit(entry) => Ok((Step::Hit(entry), None)),
        Begun::Call { mut call, follows } => {
            let ride = follows.then(|| Ride::on(&mut call, blank));
            let step = call.step()?;
            let ride = ride.filter(|_| matches!(step, Step::Wait(_)));
            Ok((step, ride))
        }
    }
}

pub(crate) fn lookup_many(
    engine: &Arc<Engine>,
    rules: &Arc<Rules>,
    requests: &[Request<'_>],
    caller: Caller,
) -> Result<Step> {
    let caller = admit(engine, rules, requests, caller)?;
    let mut seekers = Seekers::with_capacity(requests.len());
    for request in requests {
        seekers.push(Seeker::new(request, rules, caller.private)?);
    }
    let mut call = Call::new(engine, rules, seekers, caller, engine.services.clock.now());
    call.is_batch = true;
    call.step()
}

/// A call for one key, after its first look.
enum Begun {
    Hit(Entry),
    /// It `follows` if it has a seat in another's flight.
    Call {
        call: Box<Call>,
        follows: bool,
    },
}

fn begin(engine: &Arc<Engine>, rules: &Arc<Rules>, request: Request<'_>, caller: Caller) -> Result<Begun> {
    let caller = admit(engine, rules, &[request], caller)?;
    let mut sight = Sight::of(engine, request.key, rules, Some(request.hits));
    if let Some((entry, _)) = sight.entry.take_if(|(_, verdict)| *verdict == Verdict::Serve && !caller.private) {
        engine.services.counters.memory_hits.add(1);
        caller.parent.inspect(|parent| parent.inherit(&entry.0.tags));
        return Ok(Begun::Hit(entry));
    }
    let seeker = Seeker::new(&Request { hits: 0, ..request }, rules, caller.private)?;
    let mut call = Call::new(engine, rules, smallvec![seeker], caller, sight.now);
    Ok(Begun::Call { follows: call.look_first(sight), call })
}

/// Checks the requests, and forgets a parent that has ended.
fn admit(engine: &Arc<Engine>, rules: &Rules, requests: &[Request<'_>], mut caller: Caller) -> Result<Caller> {
    limits::check_keys(requests.iter().map(|request| request.key))?;
    caller.parent.take_if(|parent| !parent.is_running());
    for request in requests {
        request.check_tags(rules)?;
        if let Some(parent) = &caller.parent {
            parent.check_recursion(engine, request.key, rules.variant)?;
        }
        if let Some(id) = request.rejected {
            engine.reject(request.key, rules.variant, id);
        }
    }
    if let Some(parent) = caller.parent.as_ref().filter(|_| caller.private) {
        parent.make_private();
    }
    Ok(caller)
}

type Seekers = SmallVec<[Seeker; 1]>;

/// Dropping it leaves all its flights.
struct Call {
    engine: Arc<Engine>,
    rules: Arc<Rules>,
    parent: Option<Fetch>,
    thread: usize,
    blocking: bool,
    is_batch: bool,
    share: Option<Arc<SlotShare>>,
    /// The ledger's version when the call began.
    ledger_version: u64,
    began: Time,
    mailbox: Arc<Mailbox>,
    seekers: Seekers,
    /// Claims for the next run of the fetcher, by seeker.
    claims: SmallVec<[(usize, Box<Claim>); 1]>,
    /// How many seekers have begun, and how many are in each stage.
    admitted: usize,
    asking: usize,
    blocked: usize,
    answered: usize,
    /// The end of `wait`, once a seeker is blocked.
    deadline: Option<Instant>,
    logged_failure: bool,
    /// The callers that ride on this call.
    group: Option<Group>,
}

/// Where a call has got to.
enum Progress {
    Answered,
    Fetch,
    Waiting,
}

impl Call {
    fn new(engine: &Arc<Engine>, rules: &Arc<Rules>, seekers: Seekers, caller: Caller, began: Time) -> Box<Self> {
        let lent = || caller.parent.as_ref().and_then(|parent| parent.slot_share(engine));
        Box::new(Self {
            seekers,
            share: engine.has_slots().then(|| lent().unwrap_or_default()),
            engine: engine.clone(),
            rules: rules.clone(),
            parent: caller.parent,
            thread: this_thread(),
            blocking: caller.blocking,
            is_batch: false,
            ledger_version: engine.tiers.ledger.version(),
            began,
            mailbox: Arc::default(),
            claims: SmallVec::new(),
            admitted: 0,
            asking: 0,
            blocked: 0,
            answered: 0,
            deadline: None,
            logged_failure: false,
            group: None,
        })
    }

    /// For a call of one key. True if it follows another's flight.
    fn look_first(&mut self, sight: Sight) -> bool {
        self.admitted = 1;
        self.look(0, sight, None)
    }

    fn step(mut self: Box<Self>) -> Result<Step> {
        match self.advance()? {
            Progress::Waiting => Ok(Step::Wait(Pending::lazy(self.wait()))),
            progress => self.conclude(progress),
        }
    }

    async fn wait(mut self: Box<Self>) -> Result<Step> {
        loop {
            // The last to board a ride has the whole of `wait` too.
            let wait = self.rules.wait() + self.group.as_ref().map(|_| ride::boarding(&self.rules)).unwrap_or_default();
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
                if matches!(self.seekers[index].stage, Stage::Blocked) {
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
            while self.admitted < self.seekers.len() && self.claims.len() + self.asking < room {
                let (index, seeker) = (self.admitted, &self.seekers[self.admitted]);
                let sight = Sight::of(&self.engine, &seeker.key, &self.rules, Some(seeker.hits));
                self.admitted += 1;
                self.look(index, sight, None);
            }
            let notices = self.mailbox.take();
            if notices.is_empty() {
                break;
            }
            notices.into_iter().try_for_each(|(index, notice)| self.heed(index, notice))?;
            if self.answered + self.claims.len() == self.seekers.len() {
                break;
            }
        }
        Ok(match (self.answered == self.seekers.len(), self.asking, self.claims.len()) {
            (true, ..) => Progress::Answered,
            (false, 0, 1..) => Progress::Fetch,
            _ => Progress::Waiting,
        })
    }

    fn conclude(mut self: Box<Self>, progress: Progress) -> Result<Step> {
        if let Progress::Fetch = progress {
            return self.lead();
        }
        let answer = |seeker: &mut Seeker| match std::mem::replace(&mut seeker.stage, Stage::New) {
            Stage::Answered(entry) => entry,
            _ => unreachable!("every key of the call is answered"),
        };
        Ok(match self.is_batch {
            true => Step::Hits(self.seekers.iter_mut().map(answer).collect()),
            false => Step::Hit(answer(&mut self.seekers[0])),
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
        for position in 0..self.claims.len() {
            if !self.step_back(self.claims[position].0) {
                self.claims[position].1.owner = None;
            }
        }
        parent.take_if(|_| self.claims.iter().all(|(_, claim)| claim.owner.is_none()));
        let permit = Permit::new(&mut self, parent);
        // Not looked at yet: the fetch must start even if the call is about to fail.
        let next =
            if self.answered == self.seekers.len() { self.step()? } else { Step::Wait(Pending::lazy(self.resume())) };
        Ok(Step::Background(permit, Box::new(next)))
    }

    fn resume(self: Box<Self>) -> futures_util::future::BoxFuture<'static, Result<Step>> {
        Box::pin(async {
            match self.step()? {
                Step::Wait(next) => next.await,
                step => Ok(step),
            }
        })
    }

    fn enter(&mut self, index: usize, stage: Stage) {
        let left = std::mem::replace(&mut self.seekers[index].stage, stage);
        self.asking -= usize::from(matches!(left, Stage::Asking));
        self.blocked -= usize::from(matches!(left, Stage::Blocked));
        match self.seekers[index].stage {
            Stage::Asking => self.asking += 1,
            Stage::Blocked => self.blocked += 1,
            Stage::Answered(_) => self.answered += 1,
            Stage::New | Stage::Leading => {}
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.seekers.iter().filter_map(|seeker| seeker.place.as_ref()).for_each(|place| self.engine.leave(place));
        drop(self.mailbox.close());
    }
}
