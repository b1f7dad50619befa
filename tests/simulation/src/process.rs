//! A simulated process: a real cache, and callers that use it at random.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use herdgate::{Cache, Clock, Entry, Environment, Fetch, Options};
use tokio::time::{Instant, sleep, timeout};

use crate::dice::Dice;
use crate::history::{Invalidation, Made, Making, Reach, Read, Recorder, append};
use crate::network::Wire;
use crate::plan::{KEYS, PARTS, PLAIN_KEYS, Plan, TAGS, TIMEOUT, tag_of};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Process {
    pub cache: Cache,
    pub wire: Wire,
    number: usize,
    plan: Arc<Plan>,
    dice: Dice,
    recorder: Recorder,
}

/// Each process's clock has an origin of its own.
struct VirtualClock(Instant, Duration);

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        self.0.elapsed() + self.1
    }
}

impl Process {
    pub fn start(number: usize, wire: Wire, plan: &Arc<Plan>, dice: &Dice, recorder: &Recorder) -> Self {
        let plug = wire.clone();
        let environment = Environment {
            clock: Some(Arc::new(VirtualClock(Instant::now(), dice.up_to(Duration::from_secs(900))))),
            seed: Some(dice.below(usize::MAX) as u64),
            store: Some(Arc::new(move |context| plug.plug_in(context))),
            runtime: Some(tokio::runtime::Handle::current()),
            on_log: None,
        };
        let cache = Cache::with_environment(plan.config(), environment).unwrap();
        Self { cache, wire, number, plan: plan.clone(), dice: dice.clone(), recorder: recorder.clone() }
    }

    pub async fn call_at_random(self) {
        let key = self.dice.below(KEYS);
        if self.dice.one_in(self.plan.invalidation_rarity) {
            return self.invalidate(key).await;
        }
        match self.dice.below(8) {
            0 => self.record_reads(&[key], async { Ok(vec![self.cache.get(&key.to_string(), None).await?]) }).await,
            1 => {
                let other = key + 1 + self.dice.below(PLAIN_KEYS - 1);
                self.read_batch([key % PLAIN_KEYS, other % PLAIN_KEYS]).await;
            }
            2 => drop(timeout(self.dice.up_to(self.plan.longest_fetch), self.read_through(key)).await),
            _ => self.read_through(key).await,
        }
    }

    pub async fn read_through(&self, key: usize) {
        self.record_reads(&[key], async { Ok(vec![Some(self.get_or_fetch(key).await?)]) }).await;
    }

    /// Boxed, since a fetcher calls it for its parts.
    fn get_or_fetch(&self, key: usize) -> BoxFuture<'static, herdgate::Result<Entry>> {
        // Tags are given by the call, or known only when the result arrives.
        let cache = if self.dice.one_in(2) { self.tagged(key) } else { self.cache.clone() };
        let process = self.clone();
        let fetcher = move |fetch| async move { Ok(process.fetch(vec![key], fetch).await?.into_values().next()) };
        Box::pin(async move { cache.get_or_fetch_async(&key.to_string(), fetcher).await })
    }

    async fn read_batch(&self, keys: [usize; 2]) {
        let (process, names) = (self.clone(), keys.map(|key| key.to_string()));
        let fetcher = move |wanted: Vec<String>, fetch| {
            process.clone().fetch(wanted.iter().map(|key| key.parse().unwrap()).collect(), fetch)
        };
        let read = async {
            let mut entries = self.cache.get_or_fetch_many_async(&names, fetcher).await?;
            Ok(names.iter().map(|name| entries.remove(name)).collect())
        };
        self.record_reads(&keys, read).await;
    }

    async fn fetch(self, keys: Vec<usize>, fetch: Fetch) -> Result<HashMap<String, String>, Failure> {
        let running: Vec<_> =
            keys.iter().map(|key| Ending(self.recorder.clone(), self.begin_making(*key, Made::Fetching))).collect();
        fetch.add_tags(&keys.iter().map(|key| tag_of(*key).to_string()).collect::<Vec<_>>())?;
        let read_part = async |part: &usize| match self.dice.one_in(4) {
            true => self.cache.get(&part.to_string(), Some(&fetch)).await,
            false => self.get_or_fetch(*part).await.map(Some),
        };
        let (parts, mut entries) = (PARTS[keys[0]], Vec::new());
        for together in parts.chunks(1 + self.dice.below(2)) {
            entries.extend(try_join_all(together.iter().map(&read_part)).await?);
        }
        let queried = Some(self.recorder.now());
        self.recorder.history().values[running[0].1].built_from.extend(entries.iter().flatten().map(value_of));
        self.recorder.history().values[running[0].1].queried = queried;
        sleep(if self.dice.one_in(40) { 2 * TIMEOUT } else { self.dice.up_to(self.plan.longest_fetch) }).await;
        if self.dice.one_in(self.plan.failure_rarity) {
            running.iter().for_each(|making| self.recorder.history().values[making.1].how = Made::Failed);
            return Err("the origin failed".into());
        }
        running.iter().for_each(|making| self.recorder.history().values[making.1].how = Made::Fetched);
        Ok(keys.iter().zip(&running).map(|(key, making)| (key.to_string(), format!("#{}", making.1))).collect())
    }

    async fn invalidate(&self, key: usize) {
        let (kind, name, began) = (self.dice.below(7), key.to_string(), self.recorder.now());
        let reach = [Reach::Everything, Reach::Tag(key % TAGS), Reach::Tag(key % TAGS)]
            .get(kind)
            .copied()
            .unwrap_or(Reach::Key(key));
        let invalidation = Invalidation { process: self.number, reach, began, returned: None, confirmed: None };
        let index = append(&mut self.recorder.history().invalidations, invalidation);
        // Without a stale window, a soft invalidation must do all that a hard one does.
        let is_soft = (self.plan.stale + self.plan.stale_if_error).is_zero() && self.dice.one_in(2);
        let confirmed = match reach {
            Reach::Tag(tag) if is_soft => self.cache.expire_tags(&[tag.to_string()]).await,
            Reach::Key(_) if is_soft => self.cache.expire(&name).await,
            Reach::Everything => self.cache.clear().await,
            Reach::Tag(tag) => self.cache.invalidate_tags(&[tag.to_string()]).await,
            Reach::Key(_) if kind < 5 => self.cache.delete(&name).await.map(|deleted| deleted.confirmed),
            Reach::Key(_) => {
                let making = Ending(self.recorder.clone(), self.begin_making(key, Made::SetUnconfirmed));
                let confirmed = self.tagged(key).set(&name, format!("#{}", making.1)).await;
                if matches!(confirmed, Ok(true)) {
                    self.recorder.history().values[making.1].how = Made::Set;
                }
                confirmed
            }
        };
        let now = self.recorder.now();
        self.recorder.history().invalidations[index].returned = Some(now);
        if !confirmed.unwrap() {
            while self.cache.health().queued_invalidations > 0 {
                sleep(Duration::from_millis(50)).await;
            }
        }
        let now = self.recorder.now();
        self.recorder.history().invalidations[index].confirmed = Some(now);
    }

    async fn record_reads(&self, keys: &[usize], read: impl Future<Output = herdgate::Result<Vec<Option<Entry>>>>) {
        let began = self.recorder.now();
        let begin = |key: &usize| {
            append(
                &mut self.recorder.history().reads,
                Read { process: self.number, key: *key, began, ended: None, outcome: None },
            )
        };
        let reads = ReadsEnding(self.recorder.clone(), keys.iter().map(begin).collect());
        let entries = read.await;
        for (position, index) in reads.1.iter().enumerate() {
            self.recorder.history().reads[*index].outcome = match &entries {
                Ok(entries) => entries[position].as_ref().map(value_of).map(Ok),
                Err(error) => Some(Err(error.kind())),
            };
        }
    }

    fn begin_making(&self, key: usize, how: Made) -> usize {
        let began = self.recorder.now();
        let making =
            Making { process: self.number, key, began, ended: None, how, built_from: Vec::new(), queried: None };
        append(&mut self.recorder.history().values, making)
    }

    fn tagged(&self, key: usize) -> Cache {
        self.cache.with(&Options::new().tags([tag_of(key).to_string()])).unwrap()
    }
}

fn value_of(entry: &Entry) -> usize {
    std::str::from_utf8(&entry.bytes()[1..]).unwrap().parse().unwrap()
}

/// Notes the end of a making, also if it is cancelled.
struct Ending(Recorder, usize);

impl Drop for Ending {
    fn drop(&mut self) {
        let now = self.0.now();
        self.0.history().values[self.1].ended = Some(now);
    }
}

/// The same for reads.
struct ReadsEnding(Recorder, Vec<usize>);

impl Drop for ReadsEnding {
    fn drop(&mut self) {
        let now = self.0.now();
        self.1.iter().for_each(|index| self.0.history().reads[*index].ended = Some(now));
    }
}
