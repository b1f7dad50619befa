//! The figures of each `name`.

use herdgate::{Histogram, NameStats};

use crate::cache::handle::{core_of, herdgate_cache};
use crate::calls::monitor::herdgate_stat;
use crate::types::error::contain;
use crate::types::slice::herdgate_slice;

static BOUNDS: [f64; Histogram::BOUNDS.len()] = Histogram::BOUNDS;

/// Each name's figures, as they were when `herdgate_cache_stats_by_name` was called.
pub struct herdgate_figures {
    items: Vec<herdgate_name_stats>,
    /// The items point into these two.
    _stats: Vec<Vec<herdgate_stat>>,
    _names: Vec<NameStats>,
}

/// Durations, counted in buckets as Prometheus does.
#[repr(C)]
pub struct herdgate_histogram {
    /// The upper bound of each bucket.
    bounds_seconds: *const f64,
    /// For each bound, how many took no longer.
    buckets: *const u64,
    bucket_count: usize,
    /// How many there were, with those past the last bound.
    count: u64,
    sum_seconds: f64,
}

/// The figures of the calls with one `name`. A later release may add fields at the end.
#[repr(C)]
pub struct herdgate_name_stats {
    /// It is "other" for calls without a name, and for names after the first 1,000.
    name: herdgate_slice,
    /// As from `herdgate_cache_stats`. The gauges, and the counters that belong to no call, are 0.
    stats: *const herdgate_stat,
    stat_count: usize,
    /// How long the fetches took.
    fetch_times: herdgate_histogram,
    /// How long callers waited for others' fetches.
    wait_times: herdgate_histogram,
}

/// Lists this process's figures for each name that has had a call. Free the list. It is NULL if `cache` is.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_cache_stats_by_name(cache: Option<&herdgate_cache>) -> Option<Box<herdgate_figures>> {
    let names = contain(|| Ok(core_of(cache)?.stats_by_name())).ok()?;
    let stats: Vec<_> = names.iter().map(|named| herdgate_stat::all(&named.stats)).collect();
    let items = names.iter().zip(&stats).map(|(named, stats)| describe(named, stats)).collect();
    Some(Box::new(herdgate_figures { items, _stats: stats, _names: names }))
}

/// The figures at `index`, or NULL past the last. They are valid until the list is freed.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_figures_get(
    figures: Option<&herdgate_figures>,
    index: usize,
) -> Option<&herdgate_name_stats> {
    figures?.items.get(index)
}

/// Frees the list and its items.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_figures_free(figures: Option<Box<herdgate_figures>>) {
    drop(figures);
}

fn describe(named: &NameStats, stats: &[herdgate_stat]) -> herdgate_name_stats {
    let histogram = |times: &Histogram| herdgate_histogram {
        bounds_seconds: BOUNDS.as_ptr(),
        buckets: times.buckets.as_ptr(),
        bucket_count: BOUNDS.len(),
        count: times.count,
        sum_seconds: times.sum.as_secs_f64(),
    };
    herdgate_name_stats {
        name: herdgate_slice::of(named.name.as_bytes()),
        stats: stats.as_ptr(),
        stat_count: stats.len(),
        fetch_times: histogram(&named.fetch_times),
        wait_times: histogram(&named.wait_times),
    }
}
