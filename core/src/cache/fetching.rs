//! Read-through calls for Rust programs: the steps, taken on the caller's thread or task.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;

use super::view::Cache;
use crate::entry::{Entry, Value};
use crate::error::{Error, Result};
use crate::host::spawn_blocking;
use crate::read::{Caller, Fetch, Permit, Request, Step};

/// A fetcher's own error. Callers find it in [`Error::cause`].
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A fetcher's values, as [`Permit::complete_by_id`] takes them.
type Answers = Vec<(Result<usize, String>, Value)>;

impl Cache {
    /// Returns the key's value: from memory, from Redis, from another caller's fetch, or else from `fetcher`.
    ///
    /// This blocks the thread. The fetcher must own what it uses, since with `background` it may
    /// outlive the call. `None` from it is "not found".
    #[inline]
    pub fn get_or_fetch<V: Into<Value>>(
        &self,
        key: &str,
        fetcher: impl FnOnce(&Fetch) -> Result<V, Failure> + Send + 'static,
    ) -> Result<Entry> {
        if let Some(entry) = self.ticket_hit(key) {
            return Ok(entry);
        }
        let mut job = Some(move |permit: Permit| {
            let fetched = run(permit.fetch(), fetcher);
            end_fetch(permit, fetched.map(only_value))
        });
        let entries = self.run_steps(self.lookup_after_ticket_miss(key, caller(true))?, || {
            job.take().expect("one key is fetched once")
        })?;
        Ok(self.single_answer(key, entries))
    }

    /// Does what [`get_or_fetch`](Self::get_or_fetch) does, on any executor. Dropping the call, or `timeout`,
    /// drops the fetcher's future; but with `background` that runs on as a tokio task.
    pub async fn get_or_fetch_async<V, F>(
        &self,
        key: &str,
        fetcher: impl FnOnce(Fetch) -> F + Send + 'static,
    ) -> Result<Entry>
    where
        V: Into<Value>,
        F: Future<Output = Result<V, Failure>> + Send + 'static,
    {
        if let Some(entry) = self.ticket_hit(key) {
            return Ok(entry);
        }
        let mut fetcher = Some(fetcher);
        let job = move |permit: Permit| {
            let (fetcher, fetch) = (fetcher.take().expect("one key is fetched once"), permit.fetch().clone());
            run_async(permit, async move { fetcher(fetch).await.map(only_value).map_err(Error::fetcher) })
        };
        let entries = self.run_steps_async(self.lookup_after_ticket_miss(key, caller(false))?, job).await?;
        Ok(self.single_answer(key, entries))
    }

    /// Returns an entry for each key. `fetcher` gets the keys that this call has to fetch, and may run more
    /// than once. Keys that it leaves out are "not found"; one that it was not asked for is an error.
    pub fn get_or_fetch_many<V: Into<Value>>(
        &self,
        keys: &[impl AsRef<str>],
        fetcher: impl Fn(&[String], &Fetch) -> Result<HashMap<String, V>, Failure> + Send + Sync + 'static,
    ) -> Result<HashMap<String, Entry>> {
        let (keys, step) = self.begin_batch(keys, true)?;
        let shared = Arc::new((keys.clone(), fetcher));
        let job = || {
            let shared = shared.clone();
            move |permit: Permit| {
                let wanted = wanted_keys(&permit, &shared.0);
                let fetched = run(permit.fetch(), |fetch| shared.1(&wanted, fetch));
                end_fetch(permit, fetched.map(|values| by_position(&wanted, values)))
            }
        };
        Ok(keys.into_iter().zip(self.run_steps(step, job)?).collect())
    }

    /// Does what [`get_or_fetch_many`](Self::get_or_fetch_many) does, on any executor.
    pub async fn get_or_fetch_many_async<V, F>(
        &self,
        keys: &[impl AsRef<str>],
        fetcher: impl Fn(Vec<String>, Fetch) -> F + Send + Sync + 'static,
    ) -> Result<HashMap<String, Entry>>
    where
        V: Into<Value>,
        F: Future<Output = Result<HashMap<String, V>, Failure>> + Send + 'static,
    {
        let (keys, step) = self.begin_batch(keys, false)?;
        let fetcher = Arc::new(fetcher);
        let job = |permit: Permit| {
            let (fetcher, fetch, wanted) = (fetcher.clone(), permit.fetch().clone(), wanted_keys(&permit, &keys));
            run_async(permit, async move {
                Ok(by_position(&wanted, fetcher(wanted.clone(), fetch).await.map_err(Error::fetcher)?))
            })
        };
        let entries = self.run_steps_async(step, job).await?;
        Ok(keys.into_iter().zip(entries).collect())
    }

    /// Fetches the key now and returns the value, as through a [`refreshing`](Self::refreshing) view.
    pub fn refresh<V: Into<Value>>(
        &self,
        key: &str,
        fetcher: impl FnOnce(&Fetch) -> Result<V, Failure> + Send + 'static,
    ) -> Result<Entry> {
        self.refreshing().get_or_fetch(key, fetcher)
    }

    fn begin_batch(&self, keys: &[impl AsRef<str>], blocking: bool) -> Result<(Vec<String>, Step)> {
        let requests: Vec<_> = keys.iter().map(|key| Request::new(key.as_ref())).collect();
        let step = self.lookup_many(&requests, caller(blocking))?;
        Ok((requests.iter().map(|request| request.key.to_owned()).collect(), step))
    }

    fn run_steps<J: FnOnce(Permit) -> Result<Step> + Send + 'static>(
        &self,
        mut step: Step,
        mut job: impl FnMut() -> J,
    ) -> Result<Vec<Entry>> {
        loop {
            step = match step {
                Step::Hit(entry) => return Ok(vec![entry]),
                Step::Hits(entries) => return Ok(entries),
                Step::Lead(permit) => job()(permit)?,
                Step::Wait(next) => next.wait()?,
                Step::Background(permit, next) => {
                    let job = job();
                    permit.leave_thread();
                    spawn_blocking(move || drop(job(permit)));
                    *next
                }
            };
        }
    }

    async fn run_steps_async<F: Future<Output = Result<Step>> + Send + 'static>(
        &self,
        mut step: Step,
        mut job: impl FnMut(Permit) -> F,
    ) -> Result<Vec<Entry>> {
        loop {
            step = match step {
                Step::Hit(entry) => return Ok(vec![entry]),
                Step::Hits(entries) => return Ok(entries),
                Step::Lead(permit) => job(permit).await?,
                Step::Wait(next) => next.await?,
                Step::Background(permit, next) => {
                    let task = job(permit).map(drop);
                    match tokio::runtime::Handle::try_current() {
                        Ok(callers_runtime) => callers_runtime.spawn(task),
                        Err(_) => self.shared.engine()?.services.runtime.spawn(task),
                    };
                    *next
                }
            };
        }
    }

    fn single_answer(&self, key: &str, mut entries: Vec<Entry>) -> Entry {
        let entry = entries.pop().expect("a call for one key has one answer");
        self.keep_ticket(key, &entry);
        entry
    }
}

fn caller(blocking: bool) -> Caller {
    Caller { parent: Fetch::current(), blocking, ..Caller::default() }
}

fn run<T>(fetch: &Fetch, fetcher: impl FnOnce(&Fetch) -> Result<T, Failure>) -> Result<T> {
    let _entered = fetch.enter();
    fetcher(fetch).map_err(Error::fetcher)
}

async fn run_async(permit: Permit, fetching: impl Future<Output = Result<Answers>>) -> Result<Step> {
    let fetch = permit.fetch().clone();
    let fetched = {
        let mut fetching = pin!(fetching);
        let fetching = std::future::poll_fn(|context| {
            let _entered = fetch.enter();
            fetching.as_mut().poll(context)
        });
        tokio::select! {
            biased;
            fetched = fetching => Some(fetched),
            _ = async { fetch.expired().await } => None,
        }
    };
    match fetched {
        Some(fetched) => end_fetch(permit, fetched),
        None => permit.time_out(),
    }
}

fn end_fetch(permit: Permit, fetched: Result<Answers>) -> Result<Step> {
    match fetched {
        Ok(answers) => permit.complete_by_id(answers, Value::not_found()),
        Err(error) => permit.fail(error),
    }
}

fn wanted_keys(permit: &Permit, keys: &[String]) -> Vec<String> {
    permit.wanted().iter().map(|index| keys[*index].clone()).collect()
}

fn only_value(value: impl Into<Value>) -> Answers {
    vec![(Ok(0), value.into())]
}

fn by_position<V: Into<Value>>(wanted: &[String], values: HashMap<String, V>) -> Answers {
    let positions: HashMap<_, _> = wanted.iter().zip(0..).collect();
    values.into_iter().map(|(key, value)| (positions.get(&key).copied().ok_or(key), value.into())).collect()
}
