//! The cache's monotonic clock, which tests can replace or advance.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use crate::time::Time;

/// The clock by which entries age. Deadlines of fetches and waits follow the runtime's instead.
pub trait Clock: Send + Sync {
    /// Returns the time since any fixed moment. It must never decrease.
    fn now(&self) -> Duration;
}

/// The coarse clock is never this many nanoseconds behind, which is several ticks of the slowest kernel timer.
const COARSE_LAG: i64 = 50_000_000;

pub(crate) struct CacheClock {
    injected: Option<Arc<dyn Clock>>,
    advanced: AtomicI64,
}

impl CacheClock {
    pub fn new(injected: Option<Arc<dyn Clock>>) -> Self {
        Self { injected, advanced: AtomicI64::new(0) }
    }

    #[inline]
    pub fn now(&self) -> Time {
        let elapsed = self.injected.as_ref().map_or_else(system::precise, |clock| (Time(0) + clock.now()).0);
        Time(elapsed.saturating_add(self.advanced.load(Relaxed)))
    }

    /// Returns `now() < deadline`, at a quarter of the cost while the deadline is far.
    #[inline]
    pub fn is_before(&self, deadline: Time) -> bool {
        let margin = self.advanced.load(Relaxed).saturating_add(COARSE_LAG);
        (self.injected.is_none() && system::coarse() < deadline.0.saturating_sub(margin)) || self.now() < deadline
    }

    pub fn advance(&self, by: Duration) {
        let _ = self.advanced.fetch_update(Relaxed, Relaxed, |so_far| Some((Time(so_far) + by).0.min(i64::MAX / 2)));
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::time::{ClockId, clock_gettime};

    #[inline]
    pub fn precise() -> i64 {
        read(ClockId::Monotonic)
    }

    #[inline]
    pub fn coarse() -> i64 {
        read(ClockId::MonotonicCoarse)
    }

    #[inline]
    fn read(clock: ClockId) -> i64 {
        let time = clock_gettime(clock);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::sync::LazyLock;
    use std::time::Instant;

    pub use precise as coarse;

    pub fn precise() -> i64 {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed().as_nanos() as i64
    }
}
