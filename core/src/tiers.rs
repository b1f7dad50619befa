//! The memory tier, the ledger and Redis together: what this process may believe about a key.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::{Entry, Record};
use crate::fleet::Fleet;
use crate::memory::{Memory, Resident, TicketUse};
use crate::time::Time;
use crate::validity::Dependents;
use crate::validity::KeyHistory;
use crate::validity::Tags;
use crate::validity::{Ledger, Stamp, Validity};

/// While Redis cannot be asked, readers look this often whether it can again.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) struct Tiers {
    pub memory: Memory,
    pub ledger: Arc<Ledger>,
    pub dependents: Arc<Dependents>,
    pub key_history: KeyHistory,
    /// This is `None` without Redis.
    pub fleet: Option<Arc<Fleet>>,
    pub memory_ttl: Duration,
}

/// What the memory tier has for a key.
pub(crate) enum InMemory {
    Nothing,
    /// An invalidation may have been missed: ask Redis first.
    Unverified(Resident),
    /// It needs no check before the given time.
    Trusted(Resident, Time),
}

impl Tiers {
    /// Counts as a use of the key.
    pub fn read_memory(&self, key: &str, variant: u64, now: Time) -> InMemory {
        self.judge(key, self.memory.get_for_use(key, variant), now)
    }

    /// Does a `read_memory` for a caller whose use has been counted.
    pub fn reread_memory(&self, key: &str, variant: u64, now: Time) -> InMemory {
        self.judge(key, self.memory.get(key, variant), now)
    }

    /// Returns how far the key's entry in memory can be believed.
    pub fn judge(&self, key: &str, resident: Option<Resident>, now: Time) -> InMemory {
        let Some(mut resident) = resident else { return InMemory::Nothing };
        let validity = self.check(&resident.entry.0);
        if let Validity::Expired(time) = validity {
            resident.entry = resident.entry.0.expired_at(time).into();
        }
        let until = match (validity, &self.fleet) {
            (Validity::Ended, _) => return InMemory::Nothing,
            (Validity::Unknown, _) => now,
            (_, Some(fleet)) => fleet.bus.trusted_until(resident.generation),
            (_, None) => Time::NEVER,
        };
        let until = until.min(resident.since + self.memory_ttl);
        match &self.fleet {
            _ if now < until => InMemory::Trusted(resident, until),
            None => InMemory::Nothing,
            Some(fleet) if fleet.can_ask(key) => InMemory::Unverified(resident),
            // With nobody to ask, dropping memory would start a stampede.
            Some(_) => InMemory::Trusted(resident, now + RECHECK),
        }
    }

    /// Returns the id of the key's entry in memory, if a tag has ended it. Redis still has such an entry.
    pub fn ended_entry(&self, key: &str, variant: u64) -> Option<u64> {
        let Entry(entry) = self.memory.get(key, variant)?.entry;
        self.ledger.has_ended(&entry.tags, entry.stamp).then_some(entry.id)
    }

    /// Returns false if this process knows of a clear, or an invalidation of a tag or part, that ended the entry.
    pub fn is_valid(&self, entry: &Entry) -> bool {
        self.is_record_valid(&entry.0)
    }

    pub fn is_record_valid(&self, entry: &Record) -> bool {
        self.check(entry) == Validity::Valid
    }

    pub fn is_valid_for_reader(&self, entry: &Entry, tags: &Tags) -> bool {
        self.check_for_reader(entry, tags) == Validity::Valid
    }

    /// Checks a reader's tags against a valid entry. They count even if it was stored without them.
    pub fn check_for_reader(&self, Entry(entry): &Entry, tags: &Tags) -> Validity {
        if entry.tags.includes(tags) {
            Validity::Valid
        } else if entry.refresh_at.is_some() {
            // Their records were lost with the entry.
            Validity::Ended
        } else {
            self.ledger.check(tags, entry.stamp)
        }
    }

    fn check(&self, entry: &Record) -> Validity {
        match self.ledger.check(&entry.tags, entry.stamp) {
            _ if entry.parts.as_ref().is_some_and(|parts| parts.is_ended()) => Validity::Ended,
            // The entry's own life says as much.
            Validity::Expired(time) if entry.expires <= time.max(entry.born) => Validity::Valid,
            validity => validity,
        }
    }

    /// Returns the ledger's stamp at a snapshot's moment, or `None` if one of the keys or their tags may
    /// have been invalidated since.
    pub fn stamp_of_snapshot<'a>(&self, moment: u64, mut keys: impl Iterator<Item = (&'a str, Tags)>) -> Option<Stamp> {
        let stamp = self.ledger.stamp_at(moment)?;
        let had_gap = self.fleet.as_ref().is_some_and(|fleet| fleet.bus.had_gap_since(moment));
        let is_unchanged =
            |(key, tags)| !self.key_history.was_invalidated_since(key, moment) && self.ledger.is_valid(&tags, stamp);
        (!had_gap && keys.all(is_unchanged)).then_some(stamp)
    }

    /// Ends what was built from an invalidated key. Call this after the key has left memory.
    pub fn note_invalidation(&self, key: &str) {
        self.key_history.note_invalidation(key);
        self.ledger.note_lag(Some(key));
        self.dependents.end(key);
    }

    /// Read this before learning anything about a key that is then passed to `keep`.
    pub fn generation(&self) -> u64 {
        self.fleet.as_ref().map_or(0, |fleet| fleet.bus.generation())
    }

    /// Puts an entry in the memory tier. The caller holds the key's lock in the flight table.
    pub fn keep(&self, key: &Arc<str>, variant: u64, entry: &Entry, provenance: Provenance, now: Time) {
        if let Some(resident) = self.resident(variant, entry, provenance, now) {
            self.memory.insert(key, resident);
        } else if !self.memory.is_off() {
            self.memory.remove(key);
        }
    }

    /// Does a `keep`, but the key's other variants go, and its tickets are revoked in any case.
    pub fn keep_alone(&self, key: &Arc<str>, variant: u64, entry: &Entry, provenance: Provenance, now: Time) {
        match self.resident(variant, entry, provenance, now) {
            Some(resident) => self.memory.replace(key, resident),
            None => self.memory.remove(key),
        }
    }

    fn resident(
        &self,
        variant: u64,
        entry: &Entry,
        Provenance { generation, shared }: Provenance,
        since: Time,
    ) -> Option<Resident> {
        let stays_out = self.memory.is_off() || (entry.0.direct && self.fleet.is_some());
        (!stays_out).then(|| Resident {
            variant,
            entry: entry.clone(),
            generation,
            since,
            shared,
            ticket_use: TicketUse::default(),
        })
    }
}

/// How an entry came to be known.
#[derive(Clone, Copy)]
pub(crate) struct Provenance {
    pub generation: u64,
    /// Whether Redis has the entry too.
    pub shared: bool,
}
