//! Plain writes and invalidations. Each goes to Redis first, and to this process once Redis has
//! answered or failed to: evicting earlier would let a read in between bring the old value back.

use std::sync::Arc;

use tokio::sync::{MutexGuard, RwLockReadGuard};

use super::Engine;
use super::table::Shard;
use crate::entry::{Entry, Record, Value, Windows};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::fleet::{Counted, Fleet};
use crate::host::interleaved;
use crate::ledger::Scope;
use crate::options::Rules;
use crate::policy;
use crate::store::StoreError;
use crate::tiers::{Provenance, Recalled};

/// What a delete did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deleted {
    /// False if Redis has yet to hear of it. It holds in this process either way, and is queued.
    pub confirmed: bool,
    /// How many of the keys had a fresh entry.
    pub existed: usize,
}

impl Engine {
    pub async fn set(&self, items: Vec<(Arc<str>, Value)>, rules: &Rules) -> Result<bool> {
        let (keys, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        if rules.ttl.is_zero() {
            return Ok(self.delete(keys, rules).await?.confirmed);
        }
        let Some(fleet) = self.fleet() else {
            for (key, value) in keys.iter().zip(values) {
                self.replace_locally(
                    &mut self.table.lock_key(key),
                    key,
                    rules.variant,
                    self.new_entry(value, rules, rules.direct),
                );
            }
            return Ok(true);
        };
        let (_writing, turn) = self.begin_write(fleet, &keys).await;
        let generation = self.tiers.generation();
        let send = |(key, value): (&Arc<str>, Value)| {
            let entry = self.new_entry(value, rules, rules.direct);
            (self.tiers.memory.words.mark(key), fleet.set(key, rules.variant, &entry), Entry::from(entry))
        };
        let sent: Vec<_> = keys.iter().zip(values).map(send).collect();
        drop(turn);
        let mut outcome = Ok(());
        for (key, (mark, written, entry)) in keys.iter().zip(sent) {
            let written = written.await;
            let mut shard = self.table.lock_key(key);
            // If anything else happened to the key meanwhile, only Redis knows which came last.
            let is_last = written.is_err() || self.tiers.memory.words.is_unchanged(mark);
            if is_last {
                self.replace(
                    &mut shard,
                    key,
                    rules.variant,
                    &entry,
                    Provenance { generation, shared: written.is_ok() },
                );
            } else {
                self.invalidate_in(&mut shard, key);
            }
            outcome = outcome.and(written);
        }
        confirmation(fleet, "set", outcome, rules)
    }

    pub async fn delete(&self, keys: Vec<Arc<str>>, rules: &Rules) -> Result<Deleted> {
        let delete_locally = |key: &Arc<str>| {
            let mut shard = self.table.lock_key(key);
            let existed = self.is_live(key);
            self.invalidate_in(&mut shard, key);
            existed
        };
        let Some(fleet) = self.fleet() else {
            return Ok(Deleted { confirmed: true, existed: keys.iter().filter(|key| delete_locally(key)).count() });
        };
        let (_writing, turn) = self.begin_write(fleet, &[]).await;
        let sent: Vec<_> = keys.iter().map(|key| fleet.delete(key, rules.direct)).collect();
        drop(turn);
        let (mut outcome, mut existed) = (Ok(()), 0);
        for (key, deleted) in keys.iter().zip(sent) {
            let deleted = deleted.await;
            let existed_here = delete_locally(key);
            existed += usize::from(*deleted.as_ref().unwrap_or(&existed_here));
            outcome = outcome.and(deleted.map(drop));
        }
        Ok(Deleted { confirmed: confirmation(fleet, "delete", outcome, rules)?, existed })
    }

    pub async fn invalidate_scopes(&self, scopes: Vec<Scope>, rules: &Rules) -> Result<bool> {
        let Some(fleet) = self.fleet() else {
            self.tiers.ledger.invalidate_locally(&scopes);
            return Ok(true);
        };
        let (_writing, turn) = self.begin_write(fleet, &[]).await;
        let operation = if scopes == [Scope::Everything] { "clear" } else { "invalidate_tags" };
        let sent = fleet.invalidate(scopes, rules.direct);
        drop(turn);
        confirmation(fleet, operation, sent.await, rules)
    }

    pub async fn add(&self, key: Arc<str>, value: Value, rules: &Rules) -> Result<bool> {
        let Some(fleet) = self.fleet() else {
            let mut shard = self.lock_for_counting(&key, "add")?;
            let added = !self.is_live(&key);
            if added {
                self.replace_locally(&mut shard, &key, rules.variant, self.new_entry(value, rules, true));
            }
            return Ok(added);
        };
        let (_writing, _) = self.begin_write(fleet, std::slice::from_ref(&key)).await;
        let added = fleet.add(&key, rules.variant, &self.new_entry(value, rules, true)).await;
        if added != Ok(false) {
            self.invalidate(&key);
        }
        added.map_err(|error| unconfirmed(fleet, "add", &error))
    }

    /// `None` if the key is missing, and is not to be created.
    pub async fn incr(&self, key: Arc<str>, delta: i64, create: bool, rules: &Rules) -> Result<Option<i64>> {
        let first = || self.new_entry(delta.to_string().into(), rules, true);
        let counted = match self.fleet() {
            None => {
                let mut shard = self.lock_for_counting(&key, "incr")?;
                let entry = match self.live_entry(&key, rules.variant) {
                    Some(old) => old
                        .0
                        .value
                        .as_counter()
                        .and_then(|count| count.checked_add(delta))
                        .map(|count| Record { value: count.to_string().into(), ..self.amended(&old) }),
                    None if create => Some(first()),
                    None => return Ok(None),
                };
                let count = entry.as_ref().and_then(|entry| entry.value.as_counter());
                entry.into_iter().for_each(|entry| self.replace_locally(&mut shard, &key, rules.variant, entry));
                count.map_or(Counted::Uncountable, Counted::To)
            }
            Some(fleet) => {
                let (_writing, _) = self.begin_write(fleet, std::slice::from_ref(&key)).await;
                let counted = fleet.incr(&key, rules.variant, &first(), create).await;
                self.invalidate(&key);
                counted.map_err(|error| unconfirmed(fleet, "incr", &error))?
            }
        };
        match counted {
            Counted::To(count) => Ok(Some(count)),
            Counted::Missing => Ok(None),
            Counted::Uncountable => {
                let message = format!(
                    "the value of {} is not an integer, or the sum does not fit in 64 bits; set or delete it first",
                    quoted(&key)
                );
                Err(Error::new(ErrorKind::InvalidValue, message))
            }
        }
    }

    pub async fn touch(&self, key: Arc<str>, rules: &Rules) -> Result<bool> {
        let Some(fleet) = self.fleet() else {
            let mut shard = self.table.lock_key(&key);
            let Some(old) = self.live_entry(&key, rules.variant) else { return Ok(false) };
            let born = self.services.clock.now();
            let windows = if rules.ttl.is_zero() { Windows::default() } else { old.0.windows };
            self.replace_locally(
                &mut shard,
                &key,
                rules.variant,
                Record { born, expires: born + rules.ttl, windows, ..self.amended(&old) },
            );
            return Ok(true);
        };
        let (_writing, _) = self.begin_write(fleet, std::slice::from_ref(&key)).await;
        let touched = fleet.touch(&key, rules.variant, rules.ttl, rules.direct).await;
        if touched != Ok(false) {
            self.invalidate(&key);
        }
        touched.or_else(|error| confirmation(fleet, "touch", Err(error), rules))
    }

    /// Waits for the write's turn, and first delivers the queued invalidations that bear on `keys`.
    async fn begin_write(
        &self,
        fleet: &Arc<Fleet>,
        keys: &[Arc<str>],
    ) -> (RwLockReadGuard<'_, ()>, MutexGuard<'_, ()>) {
        let guards = (self.writing.read().await, self.turnstile.lock().await);
        fleet.prepare().await;
        if keys.iter().any(|key| fleet.outbox.affects(key) && fleet.is_reachable(key)) {
            fleet.deliver(Some(keys)).await;
        }
        guards
    }

    /// An `exact` entry is a lock, a counter or a session: its life is not shortened, stretched or refreshed.
    fn new_entry(&self, value: Value, rules: &Rules, exact: bool) -> Record {
        let Engine { services, tiers, .. } = self;
        let born = services.clock.now();
        let life = if exact { rules.ttl } else { policy::jittered(rules.ttl, rules.jitter, services.random.draw()) };
        Record {
            id: services.random.id(),
            value,
            born,
            expires: born + life,
            windows: if exact { Windows::default() } else { rules.windows },
            fetch_time: std::time::Duration::ZERO,
            tags: rules.tags.clone(),
            stamp: tiers.ledger.stamp(),
            pinned: exact,
            direct: rules.direct,
        }
    }

    fn amended(&self, old: &Entry) -> Record {
        Record { id: self.services.random.id(), pinned: true, ..Record::clone(&old.0) }
    }

    /// Makes `entry` the key's only one, and detaches its flights.
    fn replace(&self, shard: &mut Shard, key: &Arc<str>, variant: u64, entry: &Entry, provenance: Provenance) {
        shard.invalidate(key);
        self.tiers.keep_alone(key, variant, entry, provenance, self.services.clock.now());
    }

    fn replace_locally(&self, shard: &mut Shard, key: &Arc<str>, variant: u64, entry: Record) {
        self.replace(shard, key, variant, &entry.into(), Provenance { generation: 0, shared: false });
    }

    fn live_entry(&self, key: &str, variant: u64) -> Option<Entry> {
        let now = self.services.clock.now();
        match self.tiers.recall(key, variant, now) {
            Recalled::Trusted(resident, _) if now < resident.entry.0.expires => Some(resident.entry),
            _ => None,
        }
    }

    fn is_live(&self, key: &str) -> bool {
        self.tiers
            .memory
            .variants(key)
            .unwrap_or_default()
            .iter()
            .any(|resident| self.live_entry(key, resident.variant).is_some())
    }

    fn lock_for_counting(&self, key: &str, operation: &str) -> Result<interleaved::MutexGuard<'_, Shard>> {
        if self.tiers.memory.is_off() {
            return Err(Error::option(format!(
                "`{operation}` needs somewhere to keep its key; give `redis`, or a `max_memory` above 0"
            )));
        }
        Ok(self.table.lock_key(key))
    }
}

/// Whether a write was confirmed. With `direct` nothing was queued, so a failure is an error.
fn confirmation(
    fleet: &Fleet,
    operation: &str,
    outcome: std::result::Result<(), StoreError>,
    rules: &Rules,
) -> Result<bool> {
    match outcome {
        Err(error) if rules.direct => Err(unconfirmed(fleet, operation, &error)),
        outcome => Ok(outcome.is_ok()),
    }
}

pub(super) fn unconfirmed(fleet: &Fleet, operation: &str, error: &StoreError) -> Error {
    let why = match error {
        StoreError::Refused(words) => format!("it answered {}", quoted(words)),
        StoreError::Lost => "it gave no answer, so the operation may or may not have happened".to_owned(),
        StoreError::Unreachable => fleet.condition().1.unwrap_or_else(|| "it cannot be asked yet".to_owned()),
    };
    Error::new(ErrorKind::Unconfirmed, format!("Redis did not confirm `{operation}`: {why}"))
}
