//! Freshness, XFetch, jitter and backoff: pure functions of an entry, a time and a random draw.
//!
//! Every draw is uniform in (0, 1].

use std::time::Duration;

use crate::entry::Record;
use crate::options::Rules;
use crate::time::{Time, scaled};

/// No ticket lasts longer, which bounds the drift of a host that checks tickets by its own clock.
const LONGEST_TICKET: Duration = Duration::from_secs(60);
/// XFetch begins this many `delta * beta` before expiry. An earlier read would refresh with a chance under 1e-10.
const XFETCH_HORIZON: f64 = 25.0;
/// Within the horizon, tickets last this part of `delta * beta`, so that draws stay timely.
const XFETCH_TICKET: f64 = 0.125;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// What one reader may do with an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Serve,
    /// Serve it, unless this reader is elected to refresh it.
    Refresh,
    Miss,
}

/// Decides what a reader does with an entry. `hits` are the reads that a ticket served since the last verdict; they
/// share this one's draw.
pub(crate) fn judge(entry: &Record, rules: &Rules, now: Time, hits: u32, draw: impl FnOnce() -> f64) -> Verdict {
    let expires = expiry(entry, rules);
    if now >= expires {
        return if is_servable(entry, rules, now) { Verdict::Refresh } else { Verdict::Miss };
    }
    if entry.refresh_at.is_some_and(|due| now >= due) {
        return Verdict::Refresh;
    }
    match XFetch::of(entry, rules) {
        Some(xfetch) if now >= xfetch.opens && fires(xfetch.scale, expires.since(now), smallest_of(hits, draw())) => {
            Verdict::Refresh
        }
        _ => Verdict::Serve,
    }
}

/// Returns the end of the entry's life, for this reader.
pub(crate) fn expiry(entry: &Record, rules: &Rules) -> Time {
    entry.expires.min(entry.born + rules.max_age)
}

/// Whether the entry is fresh, or within the `stale` window.
pub(crate) fn is_servable(entry: &Record, rules: &Rules, now: Time) -> bool {
    now < (expiry(entry, rules) + rules.windows.stale).min(entry.expires + entry.windows.stale)
}

/// Whether the entry may stand in for a fetch that failed.
pub(crate) fn is_fallback(entry: &Record, rules: &Rules, now: Time) -> bool {
    let ends = (expiry(entry, rules) + rules.windows.stale_if_error).min(entry.expires + entry.windows.stale_if_error);
    now < ends || is_servable(entry, rules, now)
}

/// What a ticket that is issued now may do.
#[derive(Debug, PartialEq)]
pub(crate) struct Terms {
    /// Before this there is nothing to decide about the entry.
    pub deadline: Time,
    /// Whether its hits take part in XFetch, and so must be counted.
    pub is_drawing: bool,
}

pub(crate) fn ticket_terms(entry: &Record, rules: &Rules, now: Time) -> Terms {
    let (next_draw, is_drawing) = match XFetch::of(entry, rules) {
        Some(xfetch) if now < xfetch.opens => (xfetch.opens, false),
        Some(xfetch) => (now + scaled(xfetch.scale, XFETCH_TICKET), true),
        None => (Time::NEVER, false),
    };
    let next_decision = next_draw.min(entry.refresh_at.unwrap_or(Time::NEVER));
    Terms { deadline: next_decision.min(now + LONGEST_TICKET).min(expiry(entry, rules)), is_drawing }
}

/// Shortens a life by a random part of `jitter`.
pub(crate) fn jittered(ttl: Duration, jitter: f64, draw: f64) -> Duration {
    scaled(ttl, 1.0 - jitter * (1.0 - draw)).min(ttl)
}

/// Returns the pause after the `failures`-th failed refresh in a row.
pub(crate) fn backoff(failures: u32, draw: f64) -> Duration {
    let doubled = FIRST_BACKOFF.saturating_mul(1 << failures.saturating_sub(1).min(16));
    scaled(doubled.min(LONGEST_BACKOFF), 0.5 + draw / 2.0)
}

struct XFetch {
    /// The scale is `delta * beta`.
    scale: Duration,
    opens: Time,
}

impl XFetch {
    fn of(entry: &Record, rules: &Rules) -> Option<Self> {
        let expires = expiry(entry, rules);
        if entry.pinned || rules.beta == 0.0 || expires == Time::NEVER {
            return None;
        }
        let life = expires.since(entry.born);
        // Without the floor, a quick fetcher's key would often expire before any read fired.
        let scale = scaled(entry.fetch_time.max(life / 100), rules.beta);
        // In the first half of a life, a slow fetcher's busy key would be refreshed without pause.
        Some(Self { scale, opens: expires - scaled(scale, XFETCH_HORIZON).min(life / 2) })
    }
}

fn fires(scale: Duration, remaining: Duration, draw: f64) -> bool {
    -scale.as_secs_f64() * draw.ln() >= remaining.as_secs_f64()
}

/// Turns one draw into the smallest of `1 + others`, which fires exactly when any of them would.
fn smallest_of(others: u32, draw: f64) -> f64 {
    -((-draw).ln_1p() / (f64::from(others) + 1.0)).exp_m1()
}

#[cfg(test)]
mod tests;
