//! Remembers the keys whose refreshes fail, so that a sick origin is asked less and less often.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::policy;
use crate::time::Time;

const MOST_KEYS: usize = 1024;
/// Failures this long after the last pause no longer count as a series.
const SERIES_GAP: Duration = Duration::from_secs(30);

/// For each key's hash, this holds the failures in a row and when the next attempt may start.
#[derive(Default)]
pub(crate) struct Backoffs(HashMap<u64, (u32, Time)>);

impl Backoffs {
    /// Returns true if the key is not to be fetched now by a caller that has an old value.
    pub fn is_pausing(&self, key: &str, now: Time) -> bool {
        self.0.get(&hash(key)).is_some_and(|(_, until)| now < *until)
    }

    /// Returns true if the key's last fetch failed, and not long ago.
    pub fn is_failing(&self, key: &str, now: Time) -> bool {
        self.0.get(&hash(key)).is_some_and(|(_, until)| now < *until + SERIES_GAP)
    }

    pub fn note_failure(&mut self, key: &str, now: Time, draw: f64) {
        if self.0.len() == MOST_KEYS {
            self.0.retain(|_, (_, until)| now < *until);
            if self.0.len() > MOST_KEYS / 2 {
                self.0.clear();
            }
        }
        let (failures, until) = self.0.entry(hash(key)).or_insert((0, now));
        *failures = if now < *until + SERIES_GAP { failures.saturating_add(1) } else { 1 };
        *until = now + policy::backoff(*failures, draw);
    }

    pub fn reset(&mut self, key: &str) {
        if !self.0.is_empty() {
            self.0.remove(&hash(key));
        }
    }
}

fn hash(key: &str) -> u64 {
    FixedState::default().hash_one(key)
}
