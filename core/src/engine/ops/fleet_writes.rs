//! Plain writes and invalidations with Redis. Each goes there first, and to this process once Redis
//! has answered or failed to: evicting earlier would let a read in between bring the old value back.

use std::sync::Arc;

use tokio::sync::{MutexGuard, RwLockReadGuard};

use crate::engine::Engine;
use crate::entry::{Entry, Value};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::fleet::{Counted, Fleet, RedisResult, Removal};
use crate::host::move_to_pool_if_large;
use crate::options::Rules;
use crate::store::StoreError;
use crate::tiers::Provenance;
use crate::validity::Scope;

/// What a delete did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deleted {
    /// This is false if Redis has yet to confirm the delete, which is then queued. It holds in this process.
    pub confirmed: bool,
    /// How many of the keys had a fresh entry.
    pub existed: usize,
}

/// A write owns what it needs, since it goes on without its caller.
pub(crate) struct FleetWriter {
    pub engine: Arc<Engine>,
    pub fleet: Arc<Fleet>,
    pub rules: Arc<Rules>,
}

impl FleetWriter {
    pub async fn set(self, (keys, values): (Vec<Arc<str>>, Vec<Value>)) -> Result<bool> {
        if self.rules.ttl.is_zero() {
            return Ok(self.delete(keys, false).await?.confirmed);
        }
        let Self { engine, fleet, rules } = &self;
        let (_writing, turn) = self.begin(&keys).await;
        move_to_pool_if_large(values.iter().map(|value| value.bytes.len()).sum()).await;
        let generation = engine.tiers.generation();
        let send = |(key, value): (&Arc<str>, Value)| {
            let entry = engine.new_entry(value, rules, rules.direct);
            let invalidations = engine.table.lock_key(key).begin_set(key);
            (invalidations, fleet.set(key, rules.variant, &entry), Entry::from(entry))
        };
        let sent: Vec<_> = keys.iter().zip(values).map(send).collect();
        drop(turn);
        let mut outcome = Ok(());
        for (key, (invalidations, written, entry)) in keys.iter().zip(sent) {
            let written = written.await;
            let mut shard = engine.table.lock_key(key);
            // If the key was invalidated meanwhile, only Redis knows which came last. Failures
            // are not heard of in order either.
            if shard.end_set(key) == invalidations {
                let provenance = Provenance { generation, shared: written.is_ok() };
                engine.replace(&mut shard, key, rules.variant, &entry, provenance);
            } else {
                engine.invalidate_in(&mut shard, key);
            }
            outcome = outcome.and(written);
        }
        self.confirmation("set", outcome)
    }

    pub async fn delete(self, keys: Vec<Arc<str>>, is_soft: bool) -> Result<Deleted> {
        let removal = match (self.rules.direct, is_soft) {
            (true, _) => Removal::Direct,
            (false, true) => Removal::Soft,
            (false, false) => Removal::Hard,
        };
        let (_writing, turn) = self.begin(&[]).await;
        let sent: Vec<_> = keys.iter().map(|key| self.fleet.delete(key, removal)).collect();
        drop(turn);
        let (mut outcome, mut existed) = (Ok(()), 0);
        for (key, deleted) in keys.iter().zip(sent) {
            let deleted = deleted.await;
            let existed_here = self.engine.delete_here(key);
            existed += usize::from(*deleted.as_ref().unwrap_or(&existed_here));
            outcome = outcome.and(deleted.map(drop));
        }
        Ok(Deleted { confirmed: self.confirmation("delete", outcome)?, existed })
    }

    pub async fn invalidate(self, scopes: Vec<Scope>, is_soft: bool) -> Result<bool> {
        let (_writing, turn) = self.begin(&[]).await;
        let operation = if scopes == [Scope::Everything] { "clear" } else { "invalidate_tags" };
        let sent = self.fleet.invalidate(scopes, is_soft, self.rules.direct);
        drop(turn);
        self.confirmation(operation, sent.await)
    }

    pub async fn add(self, key: Arc<str>, value: Value) -> Result<bool> {
        let Self { engine, fleet, rules } = &self;
        let (_writing, turn) = self.begin(std::slice::from_ref(&key)).await;
        move_to_pool_if_large(value.bytes.len()).await;
        let added = in_turn(turn, fleet.add(&key, rules.variant, &engine.new_entry(value, rules, true))).await;
        if added != Ok(false) {
            engine.invalidate(&key);
        }
        added.map_err(|error| unconfirmed(fleet, "add", &error))
    }

    pub async fn incr(self, key: Arc<str>, delta: i64, create: bool) -> Result<Counted> {
        let Self { engine, fleet, rules } = &self;
        let (_writing, turn) = self.begin(std::slice::from_ref(&key)).await;
        let first = engine.new_entry(delta.to_string().into(), rules, true);
        let counted = in_turn(turn, fleet.incr(&key, rules.variant, &first, create)).await;
        engine.invalidate(&key);
        counted.map_err(|error| unconfirmed(fleet, "incr", &error))
    }

    pub async fn touch(self, key: Arc<str>) -> Result<bool> {
        let Self { engine, fleet, rules } = &self;
        let (_writing, turn) = self.begin(std::slice::from_ref(&key)).await;
        let touched = in_turn(turn, fleet.touch(&key, rules.variant, rules.ttl, rules.direct)).await;
        if touched != Ok(false) {
            engine.invalidate(&key);
        }
        touched.or_else(|error| self.confirmation("touch", Err(error)))
    }

    /// Waits for the write's turn, and first delivers the queued invalidations that bear on `keys`.
    async fn begin(&self, keys: &[Arc<str>]) -> (RwLockReadGuard<'_, ()>, MutexGuard<'_, ()>) {
        let fleet = &self.fleet;
        let (writing, turn) = fleet.writes.begin().await;
        fleet.prepare().await;
        if self.rules.direct {
            // A direct entry outlives the ledger only if the last `clear` is known without it.
            let _ = fleet.last_clear().await;
        }
        if keys.iter().any(|key| fleet.outbox.affects(key) && fleet.is_reachable(key)) {
            fleet.deliver(Some(keys)).await;
        }
        (writing, turn)
    }

    /// Returns whether a write was confirmed. With `direct` nothing was queued, so a failure is an error.
    fn confirmation(&self, operation: &str, outcome: RedisResult<()>) -> Result<bool> {
        match outcome {
            Err(error) if self.rules.direct => Err(unconfirmed(&self.fleet, operation, &error)),
            outcome => Ok(outcome.is_ok()),
        }
    }
}

/// Ends the turn once `write` has queued its first command, which its first poll does.
async fn in_turn<T>(turn: MutexGuard<'_, ()>, write: impl Future<Output = T>) -> T {
    tokio::join!(biased; write, async { drop(turn) }).0
}

pub(crate) fn unconfirmed(fleet: &Fleet, operation: &str, error: &StoreError) -> Error {
    let why = match error {
        StoreError::Refused(words) => format!("it answered {}", quoted(words)),
        StoreError::Lost => "it gave no answer, so the operation may or may not have happened".to_owned(),
        StoreError::Unreachable => fleet.condition().1.unwrap_or_else(|| "it cannot be asked yet".to_owned()),
    };
    Error::new(ErrorKind::Unconfirmed, format!("Redis did not confirm `{operation}`: {why}"))
}
