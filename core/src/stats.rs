//! A cache's counters and gauges.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
        }

        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub $counter: Counter,)*
            pub ticket_hits: SpreadCounter,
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
