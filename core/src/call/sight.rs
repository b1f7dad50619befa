use crate::engine::Engine;
use crate::entry::Entry;
use crate::memory::Mark;
use crate::options::Rules;
use crate::policy::{self, Verdict};
use crate::tiers::{Recalled, Tiers};
use crate::time::Time;

/// What the memory tier has for a reader.
pub(super) struct Sight {
    pub entry: Option<(Entry, Verdict)>,
    pub now: Time,
    pub mark: Mark,
    /// There is an entry, but Redis must confirm it.
    pub suspect: bool,
}

impl Sight {
    /// A caller's first look brings its ticket's `hits`, and counts as a use of the key.
    pub fn of(engine: &Engine, key: &str, rules: &Rules, hits: Option<u32>) -> Self {
        let Engine { tiers, services, .. } = engine;
        let (mark, now) = (tiers.memory.words.mark(key), services.clock.now());
        let recall = if hits.is_some() { Tiers::recall } else { Tiers::recall_again };
        match recall(tiers, key, rules.variant, now) {
            Recalled::Trusted(resident, _) if !rules.ttl.is_zero() => {
                let hits = hits.filter(|_| resident.loan.is_drawing).unwrap_or(0);
                let verdict = policy::judge(&resident.entry.0, rules, now, hits, || services.random.draw());
                Self { entry: Some((resident.entry, verdict)), now, mark, suspect: false }
            }
            recalled => Self { entry: None, now, mark, suspect: matches!(recalled, Recalled::Suspect(_)) },
        }
    }
}
