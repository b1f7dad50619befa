//! Plain writes and invalidations in a cache without Redis. Each has ended when it returns.

use std::sync::Arc;

use crate::engine::Engine;
use crate::engine::flight::Shard;
use crate::entry::{Entry, Record, Value, Windows};
use crate::error::{Error, Result};
use crate::fleet::Counted;
use crate::host::interleaved::MutexGuard;
use crate::options::Rules;
use crate::tiers::Provenance;
use crate::validity::Scope;

pub(crate) struct LocalWriter<'a> {
    pub engine: &'a Engine,
    pub rules: &'a Rules,
}

impl LocalWriter<'_> {
    pub fn set(&self, key: &Arc<str>, value: Value) {
        let Self { engine, rules } = self;
        if rules.ttl.is_zero() {
            return engine.invalidate(key);
        }
        self.replace(&mut engine.table.lock_key(key), key, engine.new_entry(value, rules, rules.direct));
    }

    /// Whether the key had a fresh entry.
    pub fn delete(&self, key: &str) -> bool {
        self.engine.delete_here(key)
    }

    /// Leaves the key's entries stale.
    pub fn expire(&self, key: &Arc<str>) {
        let (engine, now) = (self.engine, self.engine.services.clock.now());
        let mut shard = engine.table.lock_key(key);
        let residents = engine.tiers.memory.residents(key);
        engine.invalidate_in(&mut shard, key);
        for resident in residents {
            let stale = resident.entry.0.expired_at(now).into();
            engine.tiers.keep(
                key,
                resident.variant,
                &stale,
                Provenance { generation: 0, shared: false },
                resident.since,
            );
        }
    }

    pub fn invalidate(&self, scopes: &[Scope], is_soft: bool) {
        self.engine.tiers.ledger.invalidate_locally(scopes, is_soft);
    }

    pub fn add(&self, key: &Arc<str>, value: Value) -> Result<bool> {
        let mut shard = self.lock_for_counting(key, "add")?;
        let added = !self.engine.is_live(key);
        if added {
            self.replace(&mut shard, key, self.engine.new_entry(value, self.rules, true));
        }
        Ok(added)
    }

    pub fn incr(&self, key: &Arc<str>, delta: i64, create: bool) -> Result<Counted> {
        let mut shard = self.lock_for_counting(key, "incr")?;
        let (count, entry) = match self.engine.live_entry(key, self.rules.variant) {
            Some(old) => match old.0.value.as_counter().and_then(|count| count.checked_add(delta)) {
                Some(count) => (count, Record { value: count.to_string().into(), ..self.amended(&old) }),
                None => return Ok(Counted::Uncountable),
            },
            None if create => (delta, self.engine.new_entry(delta.to_string().into(), self.rules, true)),
            None => return Ok(Counted::Missing),
        };
        self.replace(&mut shard, key, entry);
        Ok(Counted::To(count))
    }

    pub fn touch(&self, key: &Arc<str>) -> bool {
        let Self { engine, rules } = self;
        let mut shard = engine.table.lock_key(key);
        let Some(old) = engine.live_entry(key, rules.variant) else { return false };
        let born = engine.services.clock.now();
        let windows = if rules.ttl.is_zero() { Windows::default() } else { old.0.windows };
        self.replace(&mut shard, key, Record { born, expires: born + rules.ttl, windows, ..self.amended(&old) });
        true
    }

    fn replace(&self, shard: &mut Shard, key: &Arc<str>, entry: Record) {
        let provenance = Provenance { generation: 0, shared: false };
        self.engine.replace(shard, key, self.rules.variant, &entry.into(), provenance);
    }

    fn amended(&self, old: &Entry) -> Record {
        Record { id: self.engine.services.random.id(), pinned: true, ..Record::clone(&old.0) }
    }

    fn lock_for_counting(&self, key: &str, operation: &str) -> Result<MutexGuard<'_, Shard>> {
        if self.engine.tiers.memory.is_off() {
            return Err(Error::option(format!(
                "`{operation}` needs somewhere to keep its key; give `redis`, or a `max_memory` above 0"
            )));
        }
        Ok(self.engine.table.lock_key(key))
    }
}
