//! The memory tier, the ledger and Redis together: what this process may believe about a key.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::Entry;
use crate::fleet::Fleet;
use crate::ledger::Ledger;
use crate::memory::{Loan, Memory, Resident};
use crate::time::Time;

/// While Redis cannot be asked, readers look this often whether it can again.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) struct Tiers {
    pub memory: Memory,
    pub ledger: Arc<Ledger>,
    /// `None` without Redis.
    pub fleet: Option<Arc<Fleet>>,
    pub memory_ttl: Duration,
}

/// What the memory tier has for a key.
pub(crate) enum Recalled {
    Nothing,
    /// An invalidation may have been missed: ask Redis first.
    Suspect(Resident),
    /// It needs no check before the given time.
    Trusted(Resident, Time),
}

impl Tiers {
    /// Counts as a use of the key.
    pub fn recall(&self, key: &str, variant: u64, now: Time) -> Recalled {
        self.judge(key, self.memory.get_for_use(key, variant), now)
    }

    /// As `recall`, for a caller whose use has been counted.
    pub fn recall_again(&self, key: &str, variant: u64, now: Time) -> Recalled {
        self.judge(key, self.memory.get(key, variant), now)
    }

    /// How far what memory has for the key can be believed.
    pub fn judge(&self, key: &str, resident: Option<Resident>, now: Time) -> Recalled {
        let Some(resident) = resident.filter(|resident| self.is_valid(&resident.entry)) else {
            return Recalled::Nothing;
        };
        let until = self
            .fleet
            .as_ref()
            .map_or(Time::NEVER, |fleet| fleet.trust.covers_until(resident.generation))
            .min(resident.since + self.memory_ttl);
        match &self.fleet {
            _ if now < until => Recalled::Trusted(resident, until),
            None => Recalled::Nothing,
            Some(fleet) if fleet.can_ask(key) => Recalled::Suspect(resident),
            // With nobody to ask, dropping memory would start a stampede.
            Some(_) => Recalled::Trusted(resident, now + RECHECK),
        }
    }

    /// Whether no tag invalidation or clear that this process knows of has ended the entry.
    pub fn is_valid(&self, entry: &Entry) -> bool {
        self.ledger.is_valid(&entry.0.tags, entry.0.stamp)
    }

    /// Read this before learning anything about a key that is then passed to `keep`.
    pub fn generation(&self) -> u64 {
        self.fleet.as_ref().map_or(0, |fleet| fleet.trust.generation())
    }

    /// Puts an entry in the memory tier. The caller holds the key's lock in the flight table.
    pub fn keep(&self, key: &Arc<str>, variant: u64, entry: &Entry, provenance: Provenance, now: Time) {
        if let Some(resident) = self.resident(variant, entry, provenance, now) {
            self.memory.insert(key, resident, false);
        } else if !self.memory.is_off() {
            self.memory.remove(key);
        }
    }

    /// As `keep`, but the key's other variants go, and its tickets are revoked in any case.
    pub fn keep_alone(&self, key: &Arc<str>, variant: u64, entry: &Entry, provenance: Provenance, now: Time) {
        match self.resident(variant, entry, provenance, now) {
            Some(resident) => self.memory.insert(key, resident, true),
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
            loan: Loan::default(),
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
