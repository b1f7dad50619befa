//! Samples a process's reads and fetches by key, while somebody watches with `herdgate top`.
//!
//! The core never hears of a hit under a ticket. So a sample begins by ending all tickets, and those that are
//! issued during it last for no time. It ends after a fixed number of reads, which bounds its cost.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::labels::{escaped, unescaped};
use super::names::CallName;
use super::stats::{NameStats, Stats};
use crate::host::lock;

const READS_PER_SAMPLE: usize = 2000;
const MOST_FETCHED_KEYS: usize = 2000;
/// A report has this many of the keys that were read most, and as many of those that cost the origin most.
const REPORTED_KEYS: usize = 20;
/// Sampling stops when nobody has asked for a report for this long.
const WATCHED_FOR: Duration = Duration::from_secs(3);

/// What a fleet is doing. All rates are for one second.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// How many processes have reported.
    pub processes: usize,
    /// The rates of each name.
    pub names: BTreeMap<String, NameActivity>,
    /// The rates of the keys that each process read most or took longest to fetch.
    pub keys: BTreeMap<String, KeyActivity>,
}

/// The rates of the calls with one name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NameActivity {
    /// Read-through calls. Above 2,000 in a process, this is an estimate from a sample.
    pub reads: f64,
    /// Reads that found no value.
    pub misses: f64,
    /// Fetcher runs.
    pub fetches: f64,
    /// The seconds that those took.
    pub fetch_seconds: f64,
    /// Fetches that failed or timed out.
    pub errors: f64,
    /// Values that were served past their `ttl`.
    pub stale: f64,
}

/// The rates of one key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyActivity {
    /// The name of a call that used the key.
    pub name: String,
    /// Read-through calls, as in [`NameActivity::reads`].
    pub reads: f64,
    /// The seconds that its fetches took. A batch's time is shared among its keys.
    pub fetch_seconds: f64,
}

impl Activity {
    /// Adds one process's report. Lines that are malformed are left out.
    pub(crate) fn add_report(&mut self, report: &str) {
        self.processes += 1;
        for line in report.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let rate = |word: &&str| word.parse::<f64>().ok().filter(|rate| rate.is_finite()).unwrap_or(0.0);
            match &words[..] {
                ["n", name, reads, misses, fetches, fetch_seconds, errors, stale] => {
                    let sum = self.names.entry(unescaped(name).into()).or_default();
                    sum.reads += rate(reads);
                    sum.misses += rate(misses);
                    sum.fetches += rate(fetches);
                    sum.fetch_seconds += rate(fetch_seconds);
                    sum.errors += rate(errors);
                    sum.stale += rate(stale);
                }
                ["k", name, key, reads, fetch_seconds] => {
                    let sum = self.keys.entry(unescaped(key).into()).or_default();
                    sum.name = unescaped(name).into();
                    sum.reads += rate(reads);
                    sum.fetch_seconds += rate(fetch_seconds);
                }
                _ => {}
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Sampler {
    is_watched: AtomicBool,
    is_counting_reads: AtomicBool,
    sample: Mutex<Option<Sample>>,
}

struct Sample {
    began: Instant,
    /// When the sample had all its reads.
    filled: Option<Instant>,
    reads: usize,
    fetched_keys: usize,
    /// These hold counts and sums, which `report` turns into rates.
    keys: BTreeMap<String, KeyActivity>,
    /// Each name's counters when the sample began.
    before: BTreeMap<Arc<str>, Stats>,
}

impl Sampler {
    #[inline]
    pub fn is_counting_reads(&self) -> bool {
        self.is_counting_reads.load(Relaxed)
    }

    #[inline]
    pub fn note_read(&self, name: &CallName, key: &str) {
        if self.is_counting_reads()
            && let Some(sample) = lock(&self.sample).as_mut().filter(|sample| sample.filled.is_none())
        {
            sample.of_key(name, key).reads += 1.0;
            sample.reads += 1;
            if sample.reads == READS_PER_SAMPLE {
                sample.filled = Some(Instant::now());
                self.is_counting_reads.store(false, Relaxed);
            }
        }
    }

    pub fn note_fetch<'a>(&self, name: &CallName, keys: impl ExactSizeIterator<Item = &'a str>, time: Duration) {
        if self.is_watched.load(Relaxed)
            && let Some(sample) = &mut *lock(&self.sample)
        {
            let share = time.as_secs_f64() / keys.len() as f64;
            for key in keys.take(MOST_FETCHED_KEYS - sample.fetched_keys) {
                sample.of_key(name, key).fetch_seconds += share;
                sample.fetched_keys += 1;
            }
        }
    }

    /// Returns a report of the sample so far, and begins the next. The caller must then end all tickets.
    pub fn report_and_restart(&self, by_name: &[NameStats]) -> String {
        let before = by_name.iter().map(|it| (it.name.clone(), it.stats)).collect();
        let next = Sample { began: Instant::now(), filled: None, reads: 0, fetched_keys: 0, keys: [].into(), before };
        let last = {
            let mut sample = lock(&self.sample);
            self.is_watched.store(true, Relaxed);
            self.is_counting_reads.store(true, Relaxed);
            sample.replace(next)
        };
        last.map(|sample| sample.report(by_name)).unwrap_or_default()
    }

    pub fn stop_if_unwatched(&self) {
        let mut sample = lock(&self.sample);
        if sample.take_if(|sample| sample.began.elapsed() > WATCHED_FOR).is_some() {
            self.is_watched.store(false, Relaxed);
            self.is_counting_reads.store(false, Relaxed);
        }
    }
}

impl Sample {
    fn of_key(&mut self, name: &CallName, key: &str) -> &mut KeyActivity {
        let first = || KeyActivity { name: name.counted_as().to_string(), ..KeyActivity::default() };
        self.keys.entry(key.to_owned()).or_insert_with(first)
    }

    fn report(self, by_name: &[NameStats]) -> String {
        let seconds_until = |end: Instant| (end - self.began).as_secs_f64().max(1e-6);
        let (seconds, read_seconds) =
            (seconds_until(Instant::now()), seconds_until(self.filled.unwrap_or_else(Instant::now)));
        let mut reads_by_name = BTreeMap::<&str, f64>::new();
        self.keys.values().for_each(|key| *reads_by_name.entry(&key.name).or_default() += key.reads);
        let mut text = String::new();
        for NameStats { name, stats, .. } in by_name {
            let before = self.before.get(name).copied().unwrap_or_default();
            let rate = |count: fn(&Stats) -> u64| (count(stats) - count(&before)) as f64 / seconds;
            let rates = [
                reads_by_name.get(&**name).map_or(0.0, |reads| reads / read_seconds),
                rate(|it| it.misses),
                rate(|it| it.fetches),
                rate(|it| it.fetch_micros) / 1e6,
                rate(|it| it.fetch_errors + it.fetch_timeouts),
                rate(|it| it.stale_serves),
            ];
            if rates.iter().any(|rate| *rate > 0.0) {
                let _ = writeln!(text, "n {} {}", escaped(name), rates.map(|rate| format!("{rate:.6}")).join(" "));
            }
        }
        let mut keys: Vec<_> = self.keys.iter().collect();
        keys.sort_by(|(_, one), (_, other)| other.reads.total_cmp(&one.reads));
        let most_read = keys.len().min(REPORTED_KEYS);
        keys[most_read..].sort_by(|(_, one), (_, other)| other.fetch_seconds.total_cmp(&one.fetch_seconds));
        for (key, KeyActivity { name, reads, fetch_seconds }) in keys.into_iter().take(2 * REPORTED_KEYS) {
            let (reads, fetch_seconds) = (reads / read_seconds, fetch_seconds / seconds);
            let _ = writeln!(text, "k {} {} {reads:.6} {fetch_seconds:.6}", escaped(name), escaped(key));
        }
        text
    }
}
