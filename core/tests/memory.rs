//! The memory tier: its bound, and what it keeps when it is full.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use herdgate::{Cache, Clock, Config, Environment, FOREVER, Options};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const CAPACITY: u64 = 2 << 20;
const READS: usize = 60_000;

#[derive(Default)]
struct SteppedClock(AtomicU64);

impl Clock for SteppedClock {
    fn now(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }
}

fn cache(clock: Arc<SteppedClock>) -> Cache {
    let config = Config::new().max_memory(CAPACITY).defaults(Options::new().ttl(FOREVER));
    Cache::with_environment(config, Environment { clock: Some(clock), ..Environment::default() }).unwrap()
}

/// Key `k` of 30,000 comes about `1 / k` as often as the first. With `scan`, every other read is of a new key.
fn trace(scan: bool) -> Vec<u64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let key = |read| if scan && read % 2 == 1 { 100_000 + read } else { 30_000_f64.powf(random.random()) as u64 };
    (0..READS as u64).map(key).collect()
}

fn misses_of_an_lru(trace: &[u64], size: usize) -> u64 {
    let (mut last_use, mut by_age, mut misses) = (HashMap::new(), BTreeMap::new(), 0);
    for (time, key) in trace.iter().enumerate() {
        match last_use.insert(key, time) {
            Some(earlier) => drop(by_age.remove(&earlier)),
            None => misses += 1,
        }
        by_age.insert(time, key);
        if by_age.len() > size {
            last_use.remove(by_age.pop_first().unwrap().1);
        }
    }
    misses
}

#[test]
fn a_full_tier_misses_no_more_than_an_lru_at_any_rate_of_reads() {
    for (scan, micros_a_read) in [(false, 2), (false, 1000), (true, 2), (true, 1000)] {
        let clock = Arc::<SteppedClock>::default();
        let (cache, trace) = (cache(clock.clone()), trace(scan));
        for key in &trace {
            clock.0.fetch_add(micros_a_read, Relaxed);
            cache.get_or_fetch(&key.to_string(), |_| Ok(vec![0; 1000])).unwrap();
        }
        let stats = cache.stats();
        let lru = misses_of_an_lru(&trace, stats.entries as usize);
        println!("scan {scan}, {micros_a_read} µs a read: {} misses, an LRU {lru}", stats.misses);
        assert!(stats.misses <= lru && stats.memory_bytes <= CAPACITY);
    }
}

#[test]
fn decoded_copies_count_and_an_eviction_revokes_their_tickets() {
    let cache = cache(Arc::default());
    let fill = |key: u32| {
        let entry = cache.get_or_fetch(&key.to_string(), |_| Ok("small")).unwrap();
        cache.ticket(&key.to_string(), &entry, 10_000)
    };
    let tickets: Vec<_> = (0..2000).filter_map(fill).collect();
    let kept = cache.stats().entries;
    assert!((150..=200).contains(&kept), "{kept} entries");
    assert!(tickets.iter().filter(|ticket| !cache.is_revoked(ticket)).count() as u64 <= kept);
}
