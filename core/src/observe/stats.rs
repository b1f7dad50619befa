//! A cache's counters and gauges.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::names::{CallName, MOST_NAMES};

macro_rules! stats {
    (counters { $($(#[$counter_doc:meta])* $counter:ident,)* } gauges { $($(#[$gauge_doc:meta])* $gauge:ident,)* }) => {
        /// What a cache has done in this process, and what it holds now.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$counter_doc])* pub $counter: u64,)*
            $($(#[$gauge_doc])* pub $gauge: u64,)*
        }

        impl Stats {
            /// Returns every field with its name, so that bindings need not list them.
            pub fn fields(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($counter), self.$counter),)* $((stringify!($gauge), self.$gauge),)*]
            }

            pub(crate) fn plus_counters_of(self, other: Self) -> Self {
                Self { $($counter: self.$counter + other.$counter,)* ..self }
            }
        }

        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub $counter: Counter,)*
            pub ticket_hits: SpreadCounter,
            pub fetch_times: Timings,
            pub wait_times: Timings,
        }

        impl Counters {
            pub fn read(&self) -> Stats {
                let stats = Stats { $($counter: self.$counter.0.load(Relaxed),)* ..Stats::default() };
                Stats { memory_hits: stats.memory_hits + self.ticket_hits.sum(), ..stats }
            }
        }
    };
}

stats! {
    counters {
        /// Reads answered from the memory tier.
        memory_hits,
        /// Reads answered from Redis.
        redis_hits,
        /// Reads that found no value: they fetched, waited for a fetch, or returned nothing.
        misses,
        /// Misses that waited for another caller's fetch, here or in another process.
        coalesced,
        /// Fetcher runs. A batch's fetcher counts once a run.
        fetches,
        /// The time that ended fetches took, in microseconds.
        fetch_micros,
        /// Fetches that failed.
        fetch_errors,
        /// Fetches that outlasted `timeout`.
        fetch_timeouts,
        /// Keys refreshed before they expired.
        early_refreshes,
        /// Values served past their `ttl`, under `stale` or `stale_if_error`.
        stale_serves,
        /// Callers that got no `max_fetches` slot in time.
        overloads,
        /// Keys dropped from the memory tier for lack of room.
        evictions,
        /// Redis operations that failed, or that the open breaker turned away.
        redis_errors,
        /// Entries in Redis that were damaged, wrongly signed or could not be decoded.
        damaged_entries,
        /// Reads that went to the origin because of a pause.
        paused_bypasses,
        /// Reads that went to the origin for their caller alone, as in a transaction that has written.
        caller_bypasses,
        /// Fetched values that were not stored, since their fetcher made them private.
        private_bypasses,
        /// Fetches that replaced an entry which no invalidation had reached.
        renewals,
        /// Those of the `renewals` that found another value. Until then, readers were given an outdated one.
        unannounced_changes,
    }
    gauges {
        /// Keys in the memory tier.
        entries,
        /// The estimated size of the memory tier.
        memory_bytes,
        /// Flights under way.
        flights,
        /// Invalidations that Redis has yet to confirm.
        queued_invalidations,
    }
}

/// The figures of the calls with one `name`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NameStats {
    /// The name, which is "other" for calls without one and for names after the first 1,000.
    pub name: Arc<str>,
    /// The gauges, and the counters that belong to no call, are 0.
    pub stats: Stats,
    /// How long the fetches took.
    pub fetch_times: Histogram,
    /// How long callers waited for others' fetches.
    pub wait_times: Histogram,
}

/// Durations, counted in buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// For each of [`BOUNDS`](Self::BOUNDS), how many took no longer.
    pub buckets: [u64; Self::BOUNDS.len()],
    /// How many there were.
    pub count: u64,
    /// Their sum.
    pub sum: Duration,
}

impl Histogram {
    /// The buckets' upper bounds, in seconds.
    pub const BOUNDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];
}

#[derive(Default)]
pub(crate) struct Timings {
    /// The last bucket is for whatever is past all bounds.
    buckets: [AtomicU64; Histogram::BOUNDS.len() + 1],
    micros: AtomicU64,
}

impl Timings {
    pub fn add(&self, time: Duration) {
        self.buckets[Histogram::BOUNDS.partition_point(|bound| *bound < time.as_secs_f64())].fetch_add(1, Relaxed);
        self.micros.fetch_add(time.as_micros() as u64, Relaxed);
    }

    fn read(&self) -> Histogram {
        let mut count = 0;
        let [buckets @ .., count] = self.buckets.each_ref().map(|bucket| {
            count += bucket.load(Relaxed);
            count
        });
        Histogram { buckets, count, sum: Duration::from_micros(self.micros.load(Relaxed)) }
    }
}

/// Each name's counters, which are made at its first call.
pub(crate) struct CountersByName(Box<[OnceLock<Box<NamedCounters>>]>);

type NamedCounters = (Arc<str>, Counters);

impl CountersByName {
    pub fn new() -> Self {
        Self((0..=MOST_NAMES).map(|_| OnceLock::new()).collect())
    }

    #[inline]
    pub fn of(&self, name: &CallName) -> &Counters {
        &self.0[name.index].get_or_init(|| Box::new((name.counted_as(), Counters::default()))).1
    }

    pub fn read(&self) -> Vec<NameStats> {
        let read = |(name, counters): &NamedCounters| NameStats {
            name: name.clone(),
            stats: counters.read(),
            fetch_times: counters.fetch_times.read(),
            wait_times: counters.wait_times.read(),
        };
        self.0.iter().filter_map(OnceLock::get).map(|named| read(named)).collect()
    }
}

/// Names one of the counters.
pub(crate) type CounterField = fn(&Counters) -> &Counter;

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        if amount > 0 {
            self.0.fetch_add(amount, Relaxed);
        }
    }
}

/// A counter for the hit path: threads mostly count on cache lines of their own.
#[derive(Default)]
pub(crate) struct SpreadCounter([Counter; 32]);

impl SpreadCounter {
    #[inline]
    pub fn add_one(&self, thread: usize) {
        self.0[thread % self.0.len()].add(1);
    }

    fn sum(&self) -> u64 {
        self.0.iter().map(|part| part.0.load(Relaxed)).sum()
    }
}
