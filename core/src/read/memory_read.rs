use crate::engine::Engine;
use crate::entry::Entry;
use crate::options::Rules;
use crate::policy::{self, Verdict};
use crate::tiers::{InMemory, Tiers};
use crate::time::Time;
use crate::validity::KeyVersion;

/// What the memory tier has for a reader.
pub(super) struct MemoryRead {
    pub entry: Option<(Entry, Verdict)>,
    pub now: Time,
    pub key_version: KeyVersion,
    /// There is an entry, but Redis must confirm it.
    pub unverified: bool,
}

impl MemoryRead {
    /// A caller's first look brings its ticket's `hits`, and counts as a use of the key.
    pub fn new(engine: &Engine, key: &str, rules: &Rules, hits: Option<u32>) -> Self {
        let Engine { tiers, services, .. } = engine;
        let (key_version, now) = (tiers.memory.revisions.key_version(key), services.clock.now());
        let read_memory = if hits.is_some() { Tiers::read_memory } else { Tiers::reread_memory };
        match read_memory(tiers, key, rules.variant, now) {
            InMemory::Trusted(resident, _) if !rules.ttl.is_zero() => {
                let hits = hits.filter(|_| resident.ticket_use.is_drawing).unwrap_or(0);
                let verdict = policy::judge(&resident.entry.0, rules, now, hits, || services.random.draw());
                Self { entry: Some((resident.entry, verdict)), now, key_version, unverified: false }
            }
            in_memory => {
                Self { entry: None, now, key_version, unverified: matches!(in_memory, InMemory::Unverified(_)) }
            }
        }
    }
}
