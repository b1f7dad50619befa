//! Tells a busy server from a dead one, by how long it has lately taken to answer.
//!
//! Redis writes its replies after it has served every client that was ready. With a thousand clients it can be
//! silent for longer than `redis_timeout` while it works. If each process then left it, all would go to the origin.

use std::time::Duration;

use tokio::time::Instant;

/// A silence may last this many times as long as the longest recent one that ended in a reply. A command waits
/// for anything up to two of the server's rounds, so a process that sends few may have seen only short waits.
const HEADROOM: f64 = 6.0;
/// The memory of a slow reply halves in this time.
const HALF_LIFE: Duration = Duration::from_secs(5);

/// Returns how long even a busy server may be silent. A step of connecting may take this long too.
pub(super) fn longest_silence(redis_timeout: Duration) -> Duration {
    (redis_timeout * 8).min(redis_timeout + Duration::from_secs(4))
}

/// How long one server may be silent before its breaker opens.
pub(super) struct SilenceLimit {
    redis_timeout: Duration,
    longest: Duration,
    slowest: Duration,
    slowest_at: Instant,
}

impl SilenceLimit {
    /// The limit never rises past `wait`, which is how long the cache's calls wait for others by default.
    pub fn new(redis_timeout: Duration, wait: Duration, now: Instant) -> Self {
        let longest = longest_silence(redis_timeout).min(wait).max(redis_timeout);
        Self { redis_timeout, longest, slowest: Duration::ZERO, slowest_at: now }
    }

    /// Returns `redis_timeout` for a server that answers quickly, and more for a busy one.
    pub fn at(&self, now: Instant) -> Duration {
        self.recent_slowest(now).mul_f64(HEADROOM).clamp(self.redis_timeout, self.longest)
    }

    /// Notes that the server has answered after being silent for so long.
    pub fn note_reply(&mut self, silence: Duration, now: Instant) {
        if silence > self.recent_slowest(now) {
            (self.slowest, self.slowest_at) = (silence, now);
        }
    }

    fn recent_slowest(&self, now: Instant) -> Duration {
        self.slowest.mul_f64(0.5_f64.powf((now - self.slowest_at).div_duration_f64(HALF_LIFE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_rises_with_slow_replies_up_to_a_bound_and_falls_back() {
        let (ms, start) = (Duration::from_millis, Instant::now());
        let mut limit = SilenceLimit::new(ms(500), ms(25_000), start);
        for (silence, expected) in [(50, 500), (125, 750), (1, 750), (500, 3000), (1000, 4000)] {
            limit.note_reply(ms(silence), start);
            assert_eq!(limit.at(start), ms(expected));
        }
        assert_eq!([10_000, 20_000].map(|later| limit.at(start + ms(later))), [ms(1500), ms(500)]);
    }
}
