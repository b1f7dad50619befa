//! Counters, health and the version.

use std::ffi::c_char;
use std::time::Duration;

use herdgate::Stats;

use crate::cache::handle::{core_of, herdgate_cache};
use crate::types::error::{contain, herdgate_status, or_default};
use crate::types::slice::herdgate_slice;
use crate::types::versioned;

/// A counter or a gauge.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct herdgate_stat {
    /// In snake case, and valid for ever.
    name: herdgate_slice,
    value: u64,
}

/// How the cache is doing.
#[repr(C)]
pub struct herdgate_health {
    /// Nothing below needs attention.
    ok: bool,
    closed: bool,
    /// Other processes' invalidations are known to be arriving.
    bus_alive: bool,
    /// Invalidations that Redis has not confirmed.
    queued_invalidations: usize,
    /// "none", "connecting", "up", "down" or "refused".
    redis: [c_char; 16],
    /// Why Redis is down or refuses, or "". It holds no secret.
    error: [c_char; 512],
    /// How many pauses are in force; `herdgate_cache_pauses` lists them. They do not count against `ok`.
    pause_count: usize,
}

/// Writes up to `capacity` stats, and returns how many there are. Call it with 0 to size the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_cache_stats(
    cache: Option<&herdgate_cache>,
    stats: *mut herdgate_stat,
    capacity: usize,
) -> usize {
    let Ok(all) = contain(|| Ok(herdgate_stat::all(&core_of(cache)?.stats()))) else {
        return 0;
    };
    let room = if stats.is_null() { 0 } else { capacity };
    for (at, &stat) in all.iter().take(room).enumerate() {
        // SAFETY: the header's contract, and `at` is below `capacity`.
        unsafe { stats.add(at).write(stat) };
    }
    all.len()
}

/// Fills `health` without asking Redis: `herdgate_cache_health(cache, &health, sizeof health)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_cache_health(
    cache: Option<&herdgate_cache>,
    health: *mut herdgate_health,
    size: usize,
) -> herdgate_status {
    let now = match contain(|| Ok(core_of(cache)?.health())) {
        Ok(now) => now,
        Err(error) => return error.status,
    };
    let now = herdgate_health {
        ok: now.is_ok(),
        closed: now.closed,
        bus_alive: now.bus_alive,
        queued_invalidations: now.queued_invalidations,
        redis: terminated(now.redis.name()),
        error: terminated(now.error.as_deref().unwrap_or_default()),
        pause_count: now.pauses.len(),
    };
    // SAFETY: the header's contract.
    unsafe { versioned::write(health, size, now) }
}

/// For tests: ages the memory tier, so that they need not sleep. Redis keeps its own time.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_cache_advance_clock(cache: Option<&herdgate_cache>, ms: u64) {
    if let Ok(core) = core_of(cache) {
        or_default(|| core.advance_clock(Duration::from_millis(ms)));
    }
}

/// The version of the library that is loaded, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// As many whole characters as fit before a NUL.
fn terminated<const N: usize>(text: &str) -> [c_char; N] {
    let fits = (0..N).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    let mut chars = [0; N];
    for (place, byte) in chars.iter_mut().zip(text[..fits].bytes()) {
        *place = byte as c_char;
    }
    chars
}

impl herdgate_stat {
    pub(crate) fn all(stats: &Stats) -> Vec<Self> {
        let stat = |(name, value): (&'static str, u64)| Self { name: herdgate_slice::of(name.as_bytes()), value };
        stats.fields().into_iter().map(stat).collect()
    }
}

impl versioned::Versioned for herdgate_health {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, pause_count);
}
