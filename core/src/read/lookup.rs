//! The start of a call: its requests are checked, and a memory hit goes no further.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use smallvec::smallvec;

use super::call::{Batch, Call, KeyStates};
use super::inheritance::end_read;
use super::key_state::KeyState;
use super::memory_read::MemoryRead;
use super::{Caller, Request, Step};
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::limits;
use crate::options::Rules;
use crate::policy::Verdict;
use crate::validity::Tags;

/// Two releases whose classes differ replace each other's entries, so a call looks past only so many.
const MOST_REJECTIONS: u8 = 3;

pub(crate) fn lookup_many(
    engine: &Arc<Engine>,
    rules: &Arc<Rules>,
    requests: &[Request<'_>],
    caller: Caller,
) -> Result<Step> {
    let paused = engine.rules_if_paused(rules);
    let rules = paused.as_ref().unwrap_or(rules);
    let caller = admit(engine, rules, requests, caller)?;
    let (mut keys, mut batch) = (KeyStates::with_capacity(requests.len()), Batch::default());
    let mut by_key = HashMap::with_capacity(requests.len());
    for (position, request) in requests.iter().enumerate() {
        let tags = begin_read(engine, rules, request, &caller)?;
        let index = *by_key.entry(request.key).or_insert(keys.len());
        if let Some(first) = keys.get_mut(index) {
            first.tags = first.tags.union(&tags);
            first.parents.extend(request.parents.iter().cloned());
        } else {
            keys.push(KeyState::new(request, tags, &caller));
            batch.first_positions.push(position);
        }
        batch.key_indices.push(index);
    }
    let mut call = Call::new(engine, rules, keys, caller, engine.services.clock.now());
    call.batch = Some(batch);
    call.step()
}

pub(crate) fn lookup(engine: &Arc<Engine>, rules: &Arc<Rules>, request: Request<'_>, caller: Caller) -> Result<Step> {
    let paused = engine.rules_if_paused(rules);
    let rules = paused.as_ref().unwrap_or(rules);
    let caller = admit(engine, rules, &[request], caller)?;
    let tags = begin_read(engine, rules, &request, &caller)?;
    let mut memory = MemoryRead::new(engine, request.key, rules, Some(request.hits));
    let is_hit = |(entry, verdict): &mut (Entry, Verdict)| {
        *verdict == Verdict::Serve
            && !caller.private
            && !rules.is_refresh
            && engine.tiers.is_valid_for_reader(entry, &tags)
    };
    if let Some((entry, _)) = memory.entry.take_if(is_hit) {
        engine.counters(rules).memory_hits.add(1);
        return Ok(Step::Hit(end_read(engine, rules, request.key, &tags, request.running_parents(&caller), entry)));
    }
    let state = KeyState::new(&Request { hits: 0, ..request }, tags, &caller);
    let mut call = Call::new(engine, rules, smallvec![state], caller, memory.now);
    call.begin_with(memory);
    call.step()
}

/// Checks the requests, and forgets a parent that has ended.
fn admit(engine: &Arc<Engine>, rules: &Rules, requests: &[Request<'_>], mut caller: Caller) -> Result<Caller> {
    limits::check_keys(requests.iter().map(|request| request.key))?;
    caller.parent.take_if(|parent| !parent.is_running());
    let rejections = requests.iter().max_by_key(|request| request.rejections);
    if let Some(request) = rejections.filter(|request| request.rejections > MOST_REJECTIONS) {
        let key = quoted(request.key);
        let message = format!("the codec cannot decode what it has encoded for {key}; make it deterministic");
        return Err(Error::new(ErrorKind::InvalidValue, message));
    }
    caller.private |= rejections.is_some_and(|request| request.rejections == MOST_REJECTIONS);
    if caller.private {
        engine.counters(rules).caller_bypasses.add(requests.len() as u64);
    } else if rules.is_paused {
        engine.counters(rules).paused_bypasses.add(requests.len() as u64);
    }
    for request in requests {
        engine.services.sampler.note_read(&rules.name, request.key);
        for parent in request.running_parents(&caller) {
            parent.check_recursion(engine, request.key, rules.variant)?;
            if caller.private {
                parent.make_private();
            }
        }
        if let Some(id) = request.rejected {
            engine.reject(request.key, rules.variant, id);
        }
    }
    Ok(caller)
}

/// Tells the parents which key is about to be read, and returns the reader's tags.
fn begin_read(engine: &Engine, rules: &Rules, request: &Request<'_>, caller: &Caller) -> Result<Tags> {
    let tags = request.all_tags(rules)?;
    request.running_parents(caller).for_each(|parent| parent.note_tag_names(request.tags, &rules.labels));
    request.running_parents(caller).for_each(|parent| parent.begin_read(engine, request.key, &tags));
    Ok(tags)
}
