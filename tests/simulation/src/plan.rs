//! The shape of one history, drawn from its seed.

use std::time::Duration;

use herdgate::{Config, Options};

use crate::dice::Dice;
use crate::history::{Fault, Reach};

pub const KEYS: usize = 5;
/// The keys that each key's fetcher reads from the cache.
pub const PARTS: [&[usize]; KEYS] = [&[], &[], &[], &[0, 1], &[3, 2]];
/// The keys below this have no parts.
pub const PLAIN_KEYS: usize = 3;
pub const TAGS: usize = 2;
/// Calls and faults begin within this time.
pub const BUSY: Duration = Duration::from_secs(8);
pub const TIMEOUT: Duration = Duration::from_secs(5);
pub const REDIS_TIMEOUT: Duration = Duration::from_millis(500);
pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);
pub const JITTER: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Plan {
    pub processes: usize,
    pub longest_delay: Duration,
    /// The longest that Redis takes for one command.
    pub longest_work: Duration,
    pub ttl: Duration,
    pub stale: Duration,
    pub stale_if_error: Duration,
    pub background: bool,
    pub has_memory: bool,
    pub max_fetches: Option<u64>,
    pub fleet_max_fetches: Option<u64>,
    pub longest_fetch: Duration,
    /// One fetch in so many fails.
    pub failure_rarity: usize,
    /// One call in so many is an invalidation.
    pub invalidation_rarity: usize,
    pub faults: Vec<Fault>,
}

impl Plan {
    pub fn draw(dice: &Dice) -> Self {
        let millis = |choices: &[u64]| Duration::from_millis(choices[dice.below(choices.len())]);
        let faults = [Fault::DeafBus, Fault::CutOff, Fault::Crash, Fault::Failover, Fault::Eviction, Fault::Full];
        Self {
            // Redis lists only eight waiters of a key.
            processes: if dice.one_in(16) { 12 } else { 2 + dice.below(3) },
            longest_work: millis(&[0, 0, 2]),
            longest_delay: millis(&[0, 2, 20, 60]),
            ttl: millis(&[500, 2000, 60_000, 60_000]),
            stale: millis(&[0, 0, 1000]),
            stale_if_error: millis(&[0, 0, 3000]),
            background: dice.one_in(3),
            has_memory: !dice.one_in(8),
            max_fetches: dice.one_in(6).then(|| 1 + dice.below(2) as u64),
            fleet_max_fetches: dice.one_in(4).then(|| 1 + dice.below(3) as u64),
            failure_rarity: [1, 3, 10, 10, 10, 10][dice.below(6)],
            longest_fetch: millis(&[10, 300, 1500, 4500]),
            invalidation_rarity: [3, 8, 30][dice.below(3)],
            faults: faults.into_iter().filter(|_| dice.one_in(4)).collect(),
        }
    }

    pub fn has_limits(&self) -> bool {
        self.max_fetches.or(self.fleet_max_fetches).is_some()
    }

    pub fn config(&self) -> Config {
        let defaults = Options::new().ttl(self.ttl).jitter(JITTER).timeout(TIMEOUT).background(self.background);
        let config = Config::new().redis("redis://simulated").namespace("shop").queue_timeout(QUEUE_TIMEOUT);
        let config = config.defaults(defaults.stale(self.stale).stale_if_error(self.stale_if_error));
        let config = if self.has_memory { config } else { config.max_memory(0) };
        let config = self.fleet_max_fetches.into_iter().fold(config, Config::fleet_max_fetches);
        self.max_fetches.into_iter().fold(config, Config::max_fetches)
    }
}

pub fn tag_of(key: usize) -> usize {
    key % TAGS
}

impl Reach {
    pub fn covers(self, key: usize) -> bool {
        self == Self::Key(key) || self == Self::Tag(tag_of(key)) || self == Self::Everything
    }
}

/// Whether the invalidation reaches the key or one of its parts, at any depth.
pub fn reaches_parts(reach: Reach, key: usize) -> bool {
    reach.covers(key) || PARTS[key].iter().any(|part| reaches_parts(reach, *part))
}
