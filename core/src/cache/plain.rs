//! Operations without a fetcher. A write has begun when it returns; without Redis, all have ended.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::view::Cache;
use crate::engine::{Deleted, FleetWriter, LocalWriter};
use crate::entry::{Entry, Value};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::fleet::Counted;
use crate::host::Pending;
use crate::limits;
use crate::read::Fetch;
use crate::validity::Scope;
use crate::validity::Tags;

impl Cache {
    /// Returns the key's value, if it is fresh. A `parent` inherits its tags, and ends with the key.
    pub fn get(&self, key: &str, parent: Option<&Fetch>) -> Pending<Option<Entry>> {
        self.get_many(&[key], parent).map(|mut entries| entries.pop().flatten())
    }

    /// Returns what [`get`](Self::get) would for each key, in order.
    pub fn get_many(&self, keys: &[impl AsRef<str>], parent: Option<&Fetch>) -> Pending<Vec<Option<Entry>>> {
        let engine = match limits::check_keys(keys.iter().map(AsRef::as_ref)).and_then(|()| self.shared.engine()) {
            Ok(engine) => engine,
            Err(error) => return Pending::ready(Err(error)),
        };
        // Before a handler, direct reads are those of sessions and throttles, which every request rewrites.
        let parent = parent.filter(|parent| parent.is_running() && !(self.rules.direct && parent.is_recording()));
        let inheritance = parent.map(|parent| {
            let keys: Vec<Arc<str>> = keys.iter().map(|key| key.as_ref().into()).collect();
            keys.iter().for_each(|key| parent.begin_read(engine, key, &self.rules.tags));
            (parent.clone(), engine.clone(), self.rules.clone(), keys)
        });
        let mut remote: Vec<(usize, Arc<str>)> = Vec::new();
        let locally = |(index, key): (usize, &str)| {
            engine.get_locally(key, &self.rules).unwrap_or_else(|| {
                remote.push((index, key.into()));
                None
            })
        };
        let mut entries: Vec<_> = keys.iter().map(AsRef::as_ref).enumerate().map(locally).collect();
        let inherit = move |entries: Vec<Option<Entry>>| {
            if let Some((parent, engine, rules, keys)) = inheritance {
                for (key, entry) in keys.iter().zip(&entries) {
                    parent.end_read(&engine, key, &rules.tags, entry.as_ref());
                }
            }
            entries
        };
        if remote.is_empty() {
            return Pending::ready(Ok(inherit(entries)));
        }
        let (engine, rules) = (engine.clone(), self.rules.clone());
        Pending::lazy(async move {
            let found = try_join_all(remote.iter().map(|(_, key)| engine.get_from_redis(key, &rules))).await?;
            remote.iter().zip(found).for_each(|((index, _), entry)| entries[*index] = entry);
            Ok(inherit(entries))
        })
    }

    /// Replaces every variant of the key, and keeps fetches under way from storing their results. Returns false if
    /// Redis has yet to confirm: the value then holds in this process, and a delete is queued for the others.
    pub fn set(&self, key: &str, value: impl Into<Value>) -> Pending<bool> {
        self.set_all([(key.into(), value.into())])
    }

    /// Does a [`set`](Self::set) for each key, in order. Returns true if all were confirmed.
    pub fn set_many(&self, items: Vec<(String, Value)>) -> Pending<bool> {
        self.set_all(items.into_iter().map(|(key, value)| (key.into(), value)).collect::<Vec<_>>())
    }

    /// Removes every variant of the key, and keeps fetches under way from storing their results.
    pub fn delete(&self, key: &str) -> Pending<Deleted> {
        self.delete_many(&[key])
    }

    /// Does a [`delete`](Self::delete) for each key.
    pub fn delete_many(&self, keys: &[impl AsRef<str>]) -> Pending<Deleted> {
        self.write(
            limits::check_keys(keys.iter().map(AsRef::as_ref)),
            |here, ()| {
                Ok(Deleted { confirmed: true, existed: keys.iter().filter(|key| here.delete(key.as_ref())).count() })
            },
            |fleet, ()| fleet.delete(keys.iter().map(|key| key.as_ref().into()).collect(), false),
        )
    }

    /// Makes the key's entries stale, and fences off fetches under way. Readers with a stale window get the old
    /// value while one of them refreshes it. Returns false if Redis has yet to confirm: the key is deleted then.
    pub fn expire(&self, key: &str) -> Pending<bool> {
        self.write(
            checked(key),
            |here, key| {
                here.expire(&key);
                Ok(true)
            },
            async |fleet, key| Ok(fleet.delete(vec![key], true).await?.confirmed),
        )
    }

    /// Does an [`expire`](Self::expire) for every entry that has one of the tags.
    pub fn expire_tags(&self, tags: &[impl AsRef<str>]) -> Pending<bool> {
        self.invalidate(scopes_of(tags), true)
    }

    /// Sets the key, for exactly `ttl`, unless it has a fresh value. Returns false if it has. Fails if Redis
    /// does not confirm.
    pub fn add(&self, key: &str, value: impl Into<Value>) -> Pending<bool> {
        let value = value.into();
        let item = limits::check_value(key, &value.bytes).and_then(|()| Ok((checked(key)?, value)));
        self.write(item, |here, (key, value)| here.add(&key, value), |fleet, (key, value)| fleet.add(key, value))
    }

    /// Adds to a counter atomically, and keeps its life. A missing one starts at 0, for exactly
    /// `ttl`. Fails if Redis does not confirm.
    pub fn incr(&self, key: &str, delta: i64) -> Pending<i64> {
        self.count(key, delta, true).map(move |count| count.unwrap_or(delta))
    }

    /// Does an [`incr`](Self::incr), except that a missing counter stays missing.
    pub fn incr_existing(&self, key: &str, delta: i64) -> Pending<Option<i64>> {
        self.count(key, delta, false)
    }

    /// Gives a fresh value a new life of exactly `ttl`. Returns false if there is none, or if Redis has yet
    /// to confirm: the key is deleted then.
    pub fn touch(&self, key: &str) -> Pending<bool> {
        self.write(checked(key), |here, key| Ok(here.touch(&key)), FleetWriter::touch)
    }

    /// Ends every entry that has one of the tags, at a cost that does not depend on how many there
    /// are. Returns false if Redis has yet to confirm: it holds in this process, and is queued.
    pub fn invalidate_tags(&self, tags: &[impl AsRef<str>]) -> Pending<bool> {
        self.invalidate(scopes_of(tags), false)
    }

    /// Ends every entry in the namespace, as [`invalidate_tags`](Self::invalidate_tags) ends some.
    pub fn clear(&self) -> Pending<bool> {
        self.invalidate(Ok(vec![Scope::Everything]), false)
    }

    fn set_all(&self, items: impl AsRef<[Item]> + IntoIterator<Item = Item>) -> Pending<bool> {
        let checked = limits::check_keys(items.as_ref().iter().map(|(key, _)| &**key))
            .and_then(|()| items.as_ref().iter().try_for_each(|(key, value)| limits::check_value(key, &value.bytes)));
        self.write(
            checked.map(|()| items.into_iter()),
            |here, items| {
                items.for_each(|(key, value)| here.set(&key, value));
                Ok(true)
            },
            |fleet, items| fleet.set(items.unzip()),
        )
    }

    /// Returns `None` if the key is missing, and is not to be created.
    fn count(&self, key: &str, delta: i64, create: bool) -> Pending<Option<i64>> {
        self.write(
            checked(key),
            |here, key| count_of(&key, here.incr(&key, delta, create)?),
            async move |fleet, key| count_of(&key, fleet.incr(key.clone(), delta, create).await?),
        )
    }

    fn invalidate(&self, scopes: Result<Vec<Scope>>, is_soft: bool) -> Pending<bool> {
        self.write(
            scopes,
            |here, scopes| {
                here.invalidate(&scopes, is_soft);
                Ok(true)
            },
            async move |fleet, scopes| Ok(scopes.is_empty() || fleet.invalidate(scopes, is_soft).await?),
        )
    }

    fn write<I, T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        input: Result<I>,
        without_redis: impl FnOnce(LocalWriter<'_>, I) -> Result<T>,
        with_redis: impl FnOnce(FleetWriter, I) -> F,
    ) -> Pending<T> {
        let (input, engine) = match input.and_then(|input| Ok((input, self.shared.engine()?))) {
            Ok(both) => both,
            Err(error) => return Pending::ready(Err(error)),
        };
        let Some(fleet) = engine.fleet() else {
            return Pending::ready(without_redis(LocalWriter { engine, rules: &self.rules }, input));
        };
        let writer = FleetWriter { engine: engine.clone(), fleet: fleet.clone(), rules: self.rules.clone() };
        Pending::detached(&engine.services.runtime, with_redis(writer, input))
    }
}

type Item = (Arc<str>, Value);

fn count_of(key: &str, counted: Counted) -> Result<Option<i64>> {
    match counted {
        Counted::To(count) => Ok(Some(count)),
        Counted::Missing => Ok(None),
        Counted::Uncountable => {
            let message = format!(
                "the value of {} is not an integer, or the sum does not fit in 64 bits; set or delete it first",
                quoted(key)
            );
            Err(Error::new(ErrorKind::InvalidValue, message))
        }
    }
}

fn checked(key: &str) -> Result<Arc<str>> {
    limits::check_name("key", key).map(|()| key.into())
}

fn scopes_of(tags: &[impl AsRef<str>]) -> Result<Vec<Scope>> {
    Tags::parse(tags).map(|tags| tags.hashes().iter().copied().map(Scope::Tag).collect())
}
