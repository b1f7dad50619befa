//! The memory tier: its bound, and what it keeps when it is full.

mod common;

use std::collections::{BTreeMap, HashMap};

use common::SECOND;
use herdgate::{Cache, Config, FOREVER, Options};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const CAPACITY: u64 = 2 << 20;
const READS: usize = 60_000;

fn config() -> Config {
    Config::new().max_memory(CAPACITY).defaults(Options::new().ttl(FOREVER))
}

/// Reads each key, with a value of 1 KB. Returns how many were fetched.
fn read(cache: &Cache, keys: impl IntoIterator<Item = u64>) -> u64 {
    let before = cache.stats().fetches;
    keys.into_iter().for_each(|key| drop(cache.get_or_fetch(&key.to_string(), |_| Ok(vec![0; 1000])).unwrap()));
    cache.stats().fetches - before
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
fn a_full_tier_misses_no_more_than_an_lru() {
    for scan in [false, true] {
        let ((cache, _), trace) = (common::cache(config()), trace(scan));
        let (misses, stats) = (read(&cache, trace.iter().copied()), cache.stats());
        let lru = misses_of_an_lru(&trace, stats.entries as usize);
        println!("scan {scan}: {misses} misses, an LRU {lru}");
        assert!(misses <= lru && stats.memory_bytes <= CAPACITY);
    }
}

#[test]
fn keys_that_only_tickets_serve_outlast_a_scan() {
    let (cache, _) = common::cache(config());
    read(&cache, 0..50);
    let scan_and_reread = |round: u64| read(&cache, (round * 100..round * 100 + 100).chain(0..50)) - 100;
    // When the tier first fills up, no ticket has had to be renewed, so all keys look alike.
    assert!((1..30).map(scan_and_reread).sum::<u64>() <= 50);
    assert_eq!((30..150).map(scan_and_reread).sum::<u64>(), 0);
}

#[test]
fn expired_entries_make_way_for_live_ones() {
    let cache = Cache::new(config()).unwrap();
    let mut live = 0;
    while cache.stats().memory_bytes < CAPACITY / 10 * 9 {
        read(&cache, [live]);
        live += 1;
    }
    let brief = cache.with(&Options::new().ttl(SECOND / 1000)).unwrap();
    for round in 1..=3 {
        read(&brief, round * 10_000..round * 10_000 + live / 20);
        // moka reclaims by the real clock.
        let is_reclaimed = |_| {
            std::thread::sleep(SECOND / 20);
            cache.stats().entries == live
        };
        assert!((0..400).any(is_reclaimed));
    }
    assert_eq!((read(&cache, 0..live), cache.stats().evictions), (0, 0));
}

#[test]
fn a_write_to_a_full_tier_can_be_read_afterwards() {
    let (cache, _) = common::cache(config());
    read(&cache, trace(false).into_iter().take(10_000));
    for round in 0..200 {
        let keys = ["set", "add", "incr"].map(|operation| format!("{operation} {round}"));
        cache.set(&keys[0], vec![0; 5000]).wait().unwrap();
        cache.add(&keys[1], "lock").wait().unwrap();
        cache.incr(&keys[2], 1).wait().unwrap();
        assert!(cache.stats().memory_bytes <= CAPACITY);
        assert!(cache.get_many(&keys, None).wait().unwrap().iter().all(Option::is_some));
    }
}

#[test]
fn one_value_may_take_most_of_the_tier_but_not_more() {
    let (cache, _) = common::cache(config());
    read(&cache, 0..3000);
    for (bytes, is_kept) in [(CAPACITY / 10 * 9, true), (CAPACITY, false)] {
        cache.set("large", vec![0; bytes as usize]).wait().unwrap();
        assert_eq!(cache.get("large", None).wait().unwrap().is_some(), is_kept);
        assert!((1..=CAPACITY).contains(&cache.stats().memory_bytes));
    }
}

#[test]
fn decoded_copies_count_and_an_eviction_revokes_their_tickets() {
    let (cache, _) = common::cache(config());
    let hold = |key: u32| {
        cache.set(&key.to_string(), "small").wait().unwrap();
        let entry = cache.get(&key.to_string(), None).wait().unwrap().unwrap();
        cache.ticket(&key.to_string(), &entry, 10_000).unwrap()
    };
    let tickets: Vec<_> = (0..2000).map(hold).collect();
    let kept = cache.stats().entries;
    assert!((185..=205).contains(&kept), "{kept} entries");
    assert!(tickets.iter().filter(|ticket| !cache.is_revoked(ticket)).count() as u64 <= kept);
    assert_eq!(cache.take_released().len() as u64, 2000 - kept);
}
