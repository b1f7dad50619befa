//! The start of a call: its requests are checked, and a memory hit goes no further.

use std::sync::Arc;

use smallvec::smallvec;

use super::seeker::Seeker;
use super::sight::Sight;
use super::{Call, Fetch, Ride, Seekers, Step};
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::Result;
use crate::limits;
use crate::options::Rules;
use crate::policy::Verdict;
use crate::tags::Tags;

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
