//! The methods that begin a call. Each takes the id that JavaScript chose for the call, writes a
//! report and returns its length. A `parent` is the permit of the fetcher that makes the call, or 0.
//! A `trace` is from `Bridge::begin_trace`, or 0.

#![allow(missing_docs, reason = "the methods are those of the core's `Cache`")]

use herdgate::{Cache, Caller, Fetch, Pending, Request};
use napi::Result;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use crate::calls::{Calls, Outcome};
use crate::settings;
use crate::value::value;
use crate::view::{Tags, View, with_tags};

/// What earlier reads of a key add to its [`Request`].
#[napi(object, object_to_js = false)]
#[derive(Clone, Copy, Default)]
pub struct KeyHistory {
    pub hits: u32,
    pub rejected: Option<f64>,
    pub rejections: u8,
}

/// One key of a batch, with its tags, its history and the permits of the fetches that inherit its answer.
type BatchKey = (String, Tags, Option<KeyHistory>, Option<Vec<u32>>);

#[napi]
impl View {
    #[allow(clippy::too_many_arguments)]
    #[napi(catch_unwind)]
    pub fn lookup(
        &self,
        call: u32,
        parent: u32,
        private: bool,
        trace: u32,
        key: String,
        tags: Tags,
        history: Option<KeyHistory>,
    ) -> u32 {
        self.start(call, None, |cache, calls| {
            cache.lookup(request(&key, &tags, history, &[]), caller(calls, parent, private, trace)).map(Outcome::Step)
        })
    }

    /// As `lookup`, for a call that fetches even if there is a fresh entry.
    #[allow(clippy::too_many_arguments)]
    #[napi(catch_unwind)]
    pub fn refresh(
        &self,
        call: u32,
        parent: u32,
        private: bool,
        trace: u32,
        key: String,
        tags: Tags,
        history: Option<KeyHistory>,
    ) -> u32 {
        self.start(call, None, |cache, calls| {
            let request = request(&key, &tags, history, &[]);
            cache.refreshing().lookup(request, caller(calls, parent, private, trace)).map(Outcome::Step)
        })
    }

    #[napi(catch_unwind)]
    pub fn lookup_many(&self, call: u32, parent: u32, private: bool, trace: u32, keys: Vec<BatchKey>) -> u32 {
        self.start(call, None, |cache, calls| {
            let parents: Vec<Vec<Fetch>> = keys
                .iter()
                .map(|(.., permits)| permits.iter().flatten().filter_map(|id| calls.fetch(*id).cloned()).collect())
                .collect();
            let requests: Vec<_> = std::iter::zip(&keys, &parents)
                .map(|((key, tags, history, _), parents)| request(key, tags, *history, parents))
                .collect();
            cache.lookup_many(&requests, caller(calls, parent, private, trace)).map(Outcome::Step)
        })
    }

    /// Reports the entry that a permit's fetch is to replace.
    #[napi(catch_unwind)]
    pub fn previous(&self, call: u32, permit: u32) -> u32 {
        self.start(call, None, |_, calls| Ok(Outcome::Entries(vec![calls.fetch(permit).and_then(Fetch::previous)])))
    }

    #[napi(catch_unwind)]
    pub fn get_many(&self, call: u32, parent: u32, keys: Vec<String>, tags: Tags) -> u32 {
        self.start(call, tags, |cache, calls| outcome(cache.get_many(&keys, calls.fetch(parent)), Outcome::Entries))
    }

    #[napi(catch_unwind)]
    pub fn set(&self, call: u32, key: String, found: bool, bytes: Unknown, tags: Tags) -> Result<u32> {
        let value = value(found, bytes)?;
        Ok(self.start(call, tags, |cache, _| outcome(cache.set(&key, value), flag)))
    }

    #[napi(catch_unwind)]
    pub fn set_many(&self, call: u32, entries: Vec<(String, bool, Unknown)>, tags: Tags) -> Result<u32> {
        let entries = entries.into_iter().map(|(key, found, bytes)| Ok((key, value(found, bytes)?)));
        let entries: Vec<_> = entries.collect::<Result<_>>()?;
        Ok(self.start(call, tags, |cache, _| outcome(cache.set_many(entries), flag)))
    }

    #[napi(catch_unwind)]
    pub fn add(&self, call: u32, key: String, found: bool, bytes: Unknown, tags: Tags) -> Result<u32> {
        let value = value(found, bytes)?;
        Ok(self.start(call, tags, |cache, _| outcome(cache.add(&key, value), flag)))
    }

    #[napi(catch_unwind)]
    pub fn incr(&self, call: u32, key: String, delta: i64, tags: Tags) -> u32 {
        self.start(call, tags, |cache, _| outcome(cache.incr(&key, delta), |count| Outcome::Number(count as f64)))
    }

    #[napi(catch_unwind)]
    pub fn touch(&self, call: u32, key: String) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.touch(&key), flag))
    }

    #[napi(catch_unwind)]
    pub fn delete(&self, call: u32, key: String) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.delete(&key), |deleted| flag(deleted.confirmed)))
    }

    #[napi(catch_unwind)]
    pub fn delete_many(&self, call: u32, keys: Vec<String>) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.delete_many(&keys), |deleted| flag(deleted.confirmed)))
    }

    #[napi(catch_unwind)]
    pub fn invalidate_tags(&self, call: u32, tags: Vec<String>) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.invalidate_tags(&tags), flag))
    }

    #[napi(catch_unwind)]
    pub fn expire(&self, call: u32, key: String) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.expire(&key), flag))
    }

    #[napi(catch_unwind)]
    pub fn expire_tags(&self, call: u32, tags: Vec<String>) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.expire_tags(&tags), flag))
    }

    #[napi(catch_unwind)]
    pub fn clear(&self, call: u32) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.clear(), flag))
    }

    #[napi(catch_unwind)]
    pub fn inspect(&self, call: u32, key: String) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.inspect(&key), Outcome::Inspections))
    }

    #[napi(catch_unwind)]
    pub fn pause(&self, call: u32, name: Option<String>, duration: Unknown) -> Result<u32> {
        let duration = settings::duration("duration", duration)?;
        Ok(self.start(call, None, |cache, _| outcome(cache.pause(name.as_deref(), duration), |()| flag(true))))
    }

    #[napi(catch_unwind)]
    pub fn resume(&self, call: u32, name: Option<String>) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.resume(name.as_deref()), |()| flag(true)))
    }

    #[napi(catch_unwind)]
    pub fn flush(&self, call: u32) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.flush(), |()| flag(true)))
    }

    #[napi(catch_unwind)]
    pub fn close(&self, call: u32) -> u32 {
        self.start(call, None, |cache, _| outcome(cache.close(), |()| flag(true)))
    }
}

impl View {
    fn start(&self, call: u32, tags: Tags, begin: impl FnOnce(&Cache, &Calls) -> herdgate::Result<Outcome>) -> u32 {
        let mut calls = self.calls.borrow_mut();
        let outcome = with_tags(&self.cache, tags).and_then(|cache| begin(&cache, &calls));
        calls.start(call, &self.cache, outcome)
    }
}

fn request<'a>(key: &'a str, tags: &'a Tags, history: Option<KeyHistory>, parents: &'a [Fetch]) -> Request<'a> {
    let KeyHistory { hits, rejected, rejections } = history.unwrap_or_default();
    let tags = tags.as_deref().unwrap_or_default();
    Request { key, tags, hits, rejected: rejected.map(|id| id as u64), rejections, parents }
}

fn caller(calls: &Calls, parent: u32, private: bool, trace: u32) -> Caller {
    Caller { parent: calls.fetch(parent).cloned(), private, trace: calls.trace(trace).cloned(), blocking: false }
}

fn outcome<T: Send + 'static>(mut pending: Pending<T>, convert: fn(T) -> Outcome) -> herdgate::Result<Outcome> {
    match pending.try_take() {
        Some(answer) => answer.map(convert),
        None => Ok(Outcome::Later(pending.map(convert))),
    }
}

fn flag(flag: bool) -> Outcome {
    Outcome::Number(u8::from(flag).into())
}
