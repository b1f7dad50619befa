//! Moments and durations, with arithmetic that saturates.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A life without end.
pub const FOREVER: Duration = Duration::MAX;

/// A moment on the cache's monotonic clock, in nanoseconds. Arithmetic saturates at `NEVER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub i64);

impl Time {
    pub const NEVER: Self = Self(i64::MAX);

    /// Returns the time since `earlier`: zero if that is later, and `FOREVER` from `NEVER`.
    pub fn since(self, earlier: Self) -> Duration {
        match self {
            Self::NEVER => FOREVER,
            _ => Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64),
        }
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        i64::try_from(duration.as_nanos()).map_or(Self::NEVER, |nanos| Self(self.0.saturating_add(nanos)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)))
    }
}

/// Returns `duration * factor`, saturating at `FOREVER`.
pub(crate) fn scaled(duration: Duration, factor: f64) -> Duration {
    match duration {
        FOREVER => FOREVER,
        // The cast saturates, at five centuries.
        _ => match (duration.as_secs_f64() * 1e9 * factor + 0.5) as u64 {
            u64::MAX => FOREVER,
            nanos => Duration::from_nanos(nanos),
        },
    }
}
