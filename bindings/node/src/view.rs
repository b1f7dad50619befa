//! A cache under one set of options, and the calls that start there.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use herdgate::{Cache, Caller, Config, Environment, Fetch, Options, Pending, Request, Step};
use napi::Result;
use napi_derive::napi;

use crate::calls::{Calls, Outcome};
use crate::port::{Port, value, values};
use crate::settings::{self, Given};
use crate::status::{Health, Metric};
use crate::throw;
use crate::words::SharedWords;

/// Tags come with each call, so that a tag for every key does not mean a view for every key.
type Tags = Option<Vec<String>>;

/// `call` is an id that JavaScript chose, and `parent` the permit of the fetcher that calls, or 0.
/// Each method that returns a `u32` has written a report of that length.
#[napi]
pub struct View {
    pub(crate) cache: Cache,
    calls: Rc<RefCell<Calls>>,
}

/// What a lookup knows about a key from earlier ones.
#[napi(object)]
pub struct History {
    /// How many hits the lapsed ticket served.
    pub hits: u32,
    /// The entry that could not be decoded.
    pub rejected: Option<i64>,
}

#[napi]
impl View {
    /// Makes a cache, whose logs are reported under `id`.
    #[napi(factory, catch_unwind)]
    pub fn open(port: &Port, id: u32, given: Given) -> Result<Self> {
        let mut config = Config::new();
        settings::apply(given, |name, value, dialect| config.set(name, value, dialect))?;
        let waker = port.calls.borrow().log_waker(id);
        let environment = Environment { on_log: Some(Arc::new(move || waker.wake_by_ref())), ..Environment::default() };
        Ok(Self { cache: Cache::with_environment(config, environment).map_err(throw)?, calls: port.calls.clone() })
    }

    /// The same cache with more options.
    #[napi(catch_unwind)]
    pub fn with(&self, given: Given) -> Result<View> {
        let mut options = Options::new();
        settings::apply(given, |name, value, dialect| options.set(name, value, dialect))?;
        Ok(Self { cache: self.cache.with(&options).map_err(throw)?, calls: self.calls.clone() })
    }

    /// Begins a read-through call.
    #[napi(catch_unwind)]
    pub fn lookup(
        &self,
        call: u32,
        parent: u32,
        private: bool,
        key: String,
        tags: Tags,
        history: Option<History>,
    ) -> u32 {
        let request = request(&key, &tags, &history);
        let outcome = if parent == 0 && !private && request.rejected.is_none() {
            self.cache.lookup_with_ride(request).map(|found| match found {
                (Step::Wait(wait), Some(ride)) => Outcome::Ride(Box::new(ride), wait),
                (step, _) => Outcome::Step(step),
            })
        } else {
            self.cache.lookup(request, self.caller(parent, private)).map(Outcome::Step)
        };
        self.calls.borrow_mut().start(call, &self.cache, outcome)
    }

    /// Begins a read-through call of a batch. `tags` and `histories` may be shorter than `keys`.
    #[napi(catch_unwind)]
    pub fn lookup_many(
        &self,
        call: u32,
        parent: u32,
        private: bool,
        keys: Vec<String>,
        tags: Vec<Tags>,
        histories: Vec<Option<History>>,
    ) -> u32 {
        let requests: Vec<_> = (keys.iter().enumerate())
            .map(|(i, key)| request(key, tags.get(i).unwrap_or(&None), histories.get(i).unwrap_or(&None)))
            .collect();
        let step = self.cache.lookup_many(&requests, self.caller(parent, private));
        self.calls.borrow_mut().start(call, &self.cache, step.map(Outcome::Step))
    }

    /// Reports the value that a fetch is to replace.
    #[napi(catch_unwind)]
    pub fn previous(&self, call: u32, permit: u32) -> u32 {
        let previous = self.fetch(permit).and_then(|fetch| fetch.previous());
        self.calls.borrow_mut().start(call, &self.cache, Ok(Outcome::Entries(vec![previous])))
    }

    /// Asks for a ticket for an entry of the latest report. Returns its life, or 0 if there is none.
    #[napi(catch_unwind)]
    pub fn ticket(&self, key: String, index: u32, decoded_bytes: f64) -> f64 {
        let report = &mut self.calls.borrow_mut().report;
        let ticket = self.cache.ticket(&key, &report.entries[index as usize], decoded_bytes as usize);
        report.ticket(&self.cache, ticket)
    }

    /// As `ticket`, for the entry `id` that JavaScript holds. A new ticket comes with a hit.
    #[napi(catch_unwind)]
    pub fn renew(&self, key: String, id: i64, decoded_bytes: f64) -> f64 {
        let ticket = self.cache.renew(&key, id as u64, decoded_bytes as usize);
        self.calls.borrow_mut().report.ticket(&self.cache, ticket)
    }

    /// The words that revoke tickets.
    #[napi]
    pub fn ticket_words(&self) -> SharedWords {
        SharedWords(self.cache.ticket_words())
    }

    /// Reads a fresh entry.
    #[napi(catch_unwind)]
    pub fn get(&self, call: u32, parent: u32, key: String, tags: Tags) -> u32 {
        let parent = self.fetch(parent);
        self.plain(call, tags, |cache| cache.get(&key, parent.as_ref()).map(|entry| Outcome::Entries(vec![entry])))
    }

    /// Reads fresh entries.
    #[napi(catch_unwind)]
    pub fn get_many(&self, call: u32, parent: u32, keys: Vec<String>, tags: Tags) -> u32 {
        let parent = self.fetch(parent);
        self.plain(call, tags, |cache| cache.get_many(&keys, parent.as_ref()).map(Outcome::Entries))
    }

    /// Stores a value.
    #[napi(catch_unwind)]
    pub fn set(&self, call: u32, key: String, bytes: &[u8], found: bool, tags: Tags) -> u32 {
        self.plain(call, tags, |cache| cache.set(&key, value(bytes, found)).map(flag))
    }

    /// Stores values.
    #[napi(catch_unwind)]
    pub fn set_many(&self, call: u32, keys: Vec<String>, bytes: Vec<&[u8]>, found: Vec<bool>, tags: Tags) -> u32 {
        self.plain(call, tags, |cache| cache.set_many(keys.into_iter().zip(values(bytes, found)).collect()).map(flag))
    }

    /// Stores a value unless the key is live.
    #[napi(catch_unwind)]
    pub fn add(&self, call: u32, key: String, bytes: &[u8], found: bool, tags: Tags) -> u32 {
        self.plain(call, tags, |cache| cache.add(&key, value(bytes, found)).map(flag))
    }

    /// Adds to a counter.
    #[napi(catch_unwind)]
    pub fn incr(&self, call: u32, key: String, delta: i64, tags: Tags) -> u32 {
        self.plain(call, tags, |cache| cache.incr(&key, delta).map(|count| Outcome::Number(count as f64)))
    }

    /// Gives an entry a new life.
    #[napi(catch_unwind)]
    pub fn touch(&self, call: u32, key: String) -> u32 {
        self.plain(call, None, |cache| cache.touch(&key).map(flag))
    }

    /// Removes a key.
    #[napi(catch_unwind)]
    pub fn delete(&self, call: u32, key: String) -> u32 {
        self.plain(call, None, |cache| cache.delete(&key).map(|deleted| flag(deleted.confirmed)))
    }

    /// Removes keys.
    #[napi(catch_unwind)]
    pub fn delete_many(&self, call: u32, keys: Vec<String>) -> u32 {
        self.plain(call, None, |cache| cache.delete_many(&keys).map(|deleted| flag(deleted.confirmed)))
    }

    /// Ends every entry that has one of the tags.
    #[napi(catch_unwind)]
    pub fn invalidate_tags(&self, call: u32, tags: Vec<String>) -> u32 {
        self.plain(call, None, |cache| cache.invalidate_tags(&tags).map(flag))
    }

    /// Ends every entry.
    #[napi(catch_unwind)]
    pub fn clear(&self, call: u32) -> u32 {
        self.plain(call, None, |cache| cache.clear().map(flag))
    }

    /// Delivers queued invalidations.
    #[napi(catch_unwind)]
    pub fn flush(&self, call: u32) -> u32 {
        self.plain(call, None, |cache| cache.flush().map(|()| flag(true)))
    }

    /// Flushes, and lets go of everything.
    #[napi(catch_unwind)]
    pub fn close(&self, call: u32) -> u32 {
        self.plain(call, None, |cache| cache.close().map(|()| flag(true)))
    }

    /// Adds hits that tickets have served to the counters.
    #[napi(catch_unwind)]
    pub fn count_ticket_hits(&self, hits: f64) {
        self.cache.count_ticket_hits(hits as u64);
    }

    /// The counters by their `snake_case` names.
    #[napi(catch_unwind)]
    pub fn stats(&self) -> HashMap<&'static str, f64> {
        self.cache.stats().fields().into_iter().map(|(name, figure)| (name, figure as f64)).collect()
    }

    /// The series to export.
    #[napi(catch_unwind)]
    pub fn metrics(&self) -> Vec<Metric> {
        self.cache.metrics().into_iter().map(Metric::from).collect()
    }

    /// Empty if none was given.
    #[napi]
    pub fn namespace(&self) -> &str {
        self.cache.namespace()
    }

    /// The state of Redis and the bus.
    #[napi(catch_unwind)]
    pub fn health(&self) -> Health {
        self.cache.health().into()
    }

    /// The level and message of each line logged since the last call.
    #[napi(catch_unwind)]
    pub fn take_logs(&self) -> Vec<(String, String)> {
        self.cache.take_logs().into_iter().map(|log| (log.level.as_str().to_lowercase(), log.message)).collect()
    }

    /// Ages the memory tier, for tests.
    #[napi(catch_unwind)]
    pub fn advance_clock(&self, milliseconds: f64) {
        self.cache.advance_clock(Duration::from_micros((milliseconds * 1000.0) as u64));
    }
}

impl View {
    fn fetch(&self, permit: u32) -> Option<Fetch> {
        self.calls.borrow().fetch(permit).cloned()
    }

    fn caller(&self, parent: u32, private: bool) -> Caller {
        Caller { parent: self.fetch(parent), blocking: false, private }
    }

    fn plain(&self, call: u32, tags: Tags, begin: impl FnOnce(&Cache) -> Pending<Outcome>) -> u32 {
        let pending = match tags {
            Some(tags) => self.cache.with(&Options::new().tags(tags)).map(|tagged| begin(&tagged)),
            None => Ok(begin(&self.cache)),
        };
        let mut calls = self.calls.borrow_mut();
        match pending {
            Ok(pending) => calls.start_pending(call, &self.cache, pending),
            Err(error) => calls.start(call, &self.cache, Err(error)),
        }
    }
}

fn request<'a>(key: &'a str, tags: &'a Tags, history: &Option<History>) -> Request<'a> {
    Request {
        key,
        tags: tags.as_deref().unwrap_or_default(),
        hits: history.as_ref().map_or(0, |history| history.hits),
        rejected: history.as_ref().and_then(|history| history.rejected).map(|id| id as u64),
    }
}

fn flag(flag: bool) -> Outcome {
    Outcome::Number(u8::from(flag).into())
}
