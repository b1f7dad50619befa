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
    let (cache, clock) = common::cache(config());
    let brief = cache.with(&Options::new().ttl(SECOND)).unwrap();
    for round in 1..=20 {
        read(&cache, round * 10..round * 10 + 10);
        read(&brief, (round * 1000..round * 1000 + 300).flat_map(|key| [key, key]));
        clock.advance(2 * SECOND);
    }
    assert_eq!((read(&cache, 10..210), cache.stats().evictions), (0, 0));
    clock.advance(60 * SECOND);
    assert_eq!(cache.stats().entries, 200);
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
    assert!((190..=205).contains(&kept), "{kept} entries");
    assert!(tickets.iter().filter(|ticket| !cache.is_revoked(ticket)).count() as u64 <= kept);
}
