//! One command, as calls on the cache.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use herdgate::{Cache, Dialect, Entry, Error, Fetch, Options, Pending, Result};
use pollster::block_on;

use crate::fetcher::{self, OriginError};
use crate::line::Line;

/// A command and the cache that it is for.
#[derive(Clone)]
pub struct Call {
    pub cache: Cache,
    pub command: Arc<Line>,
    pub blocking: bool,
}

impl Call {
    pub fn id(&self) -> String {
        self.command.required("id")
    }

    pub fn nested(&self, command: Line) -> Self {
        Self { command: Arc::new(command), ..self.clone() }
    }

    /// Makes and answers the calls of one caller. Boxed, because fetchers make calls too.
    pub fn run(self, caller: usize) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            let calls = self.command.optional("calls").unwrap_or(1);
            for number in caller * calls..(caller + 1) * calls {
                answer(&self.id(), self.perform(number).await);
            }
        })
    }

    async fn perform(&self, number: usize) -> Result<Line> {
        let (command, done) = (&*self.command, Line::new("done"));
        let mut options = Options::new();
        for (name, setting) in command.settings() {
            options.set(name, setting, Dialect::Rust)?;
        }
        let cache = self.cache.with(&options)?;
        let mut keys = command.all("key");
        Ok(match command.verb.as_str() {
            "fetch" => {
                if command.optional("numbered") == Some(true) {
                    keys[0] += &number.to_string();
                }
                done.with_entry("value", Some(&self.fetch(&cache, &keys[0]).await?))
            }
            "refresh" => done.with_entry("value", Some(&self.fetch(&cache.refreshing(), &keys[0]).await?)),
            "fetch_many" => {
                let entries = self.fetch_many(&cache, &keys).await?;
                with_pairs(done, entries.iter().map(|(key, entry)| (key, Some(entry))))
            }
            "get" => {
                let pending = cache.get(&keys[0], Fetch::current().as_ref());
                done.with_entry("value", self.settle(pending).await?.as_ref())
            }
            "get_many" => {
                let pending = cache.get_many(&keys, Fetch::current().as_ref());
                with_pairs(done, keys.iter().zip(self.settle(pending).await?.iter().map(Option::as_ref)))
            }
            "incr" => done.with("value", self.settle(cache.incr(&keys[0], command.required("delta"))).await?),
            "flush" => self.settle(cache.flush()).await.map(|()| done)?,
            "close" => self.settle(cache.close()).await.map(|()| done)?,
            "stats" | "health" | "logs" | "advance_clock" | "wall_clock" => inspect(&cache, command),
            _ => done.with("value", self.settle(write(&cache, command, &keys)).await?),
        })
    }

    async fn fetch(&self, cache: &Cache, key: &str) -> Result<Entry> {
        let (call, keys) = (self.clone(), vec![key.to_owned()]);
        let fetcher = move |fetch| async move { fetcher::run(call, keys, fetch).await.map(|finish| finish.value()) };
        if self.blocking {
            cache.get_or_fetch(key, move |fetch| block_on(fetcher(fetch.clone())))
        } else {
            cache.get_or_fetch_async(key, fetcher).await
        }
    }

    async fn fetch_many(&self, cache: &Cache, keys: &[String]) -> Result<HashMap<String, Entry>> {
        let call = self.clone();
        let fetcher = move |keys, fetch| {
            let finish = fetcher::run(call.clone(), keys, fetch);
            async { finish.await.map(|finish| finish.pairs().collect::<HashMap<_, _>>()) }
        };
        if self.blocking {
            cache.get_or_fetch_many(keys, move |keys, fetch| block_on(fetcher(keys.to_vec(), fetch.clone())))
        } else {
            cache.get_or_fetch_many_async(keys, fetcher).await
        }
    }

    async fn settle<T: Send + 'static>(&self, pending: Pending<T>) -> Result<T> {
        if self.blocking { pending.wait() } else { pending.await }
    }
}

/// Prints the reply to one call.
pub fn answer(id: &str, outcome: Result<Line>) {
    outcome.unwrap_or_else(|error| describe(&error)).with("id", id).print();
}

fn describe(error: &Error) -> Line {
    let own = error.cause().and_then(|cause| cause.downcast_ref::<OriginError>());
    Line::new("error")
        .with("kind", format_args!("{:?}", error.kind()))
        .with("message", own.map_or(error.message(), |own| &own.0))
}

fn write(cache: &Cache, command: &Line, keys: &[String]) -> Pending<bool> {
    match command.verb.as_str() {
        "set" => cache.set(&keys[0], command.value()),
        "set_many" => cache.set_many(command.pairs().collect()),
        "add" => cache.add(&keys[0], command.value()),
        "touch" => cache.touch(&keys[0]),
        "delete" => cache.delete(&keys[0]).map(|deleted| deleted.confirmed),
        "delete_many" => cache.delete_many(keys).map(|deleted| deleted.confirmed),
        "invalidate_tags" => cache.invalidate_tags(&command.all("tag")),
        "expire" => cache.expire(&keys[0]),
        "expire_tags" => cache.expire_tags(&command.all("tag")),
        "clear" => cache.clear(),
        verb => panic!("unknown command `{verb}`"),
    }
}

fn inspect(cache: &Cache, command: &Line) -> Line {
    let done = Line::new("done");
    match command.verb.as_str() {
        "stats" => cache.stats().fields().into_iter().fold(done, |line, (name, count)| line.with(name, count)),
        "health" => {
            let health = cache.health();
            let line = done
                .with("ok", health.is_ok())
                .with("redis", health.redis.name())
                .with("bus_alive", health.bus_alive)
                .with("queued_invalidations", health.queued_invalidations)
                .with("closed", health.closed);
            health.error.iter().fold(line, |line, error| line.with("error", error))
        }
        "logs" => cache
            .take_logs()
            .into_iter()
            .fold(done, |line, log| line.with("level", log.level.as_str().to_lowercase()).with("message", log.message)),
        "advance_clock" => {
            cache.advance_clock(Duration::from_millis(command.required("ms")));
            done
        }
        _ => done.with("value", UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()),
    }
}

fn with_pairs<'a>(line: Line, pairs: impl Iterator<Item = (&'a String, Option<&'a Entry>)>) -> Line {
    pairs
        .filter(|pair| pair.1.is_some())
        .fold(line, |line, (key, entry)| line.with("key", key).with_entry("value", entry))
}
