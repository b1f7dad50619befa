//! The pauses that this process knows of.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::host::{CacheClock, lock};
use crate::time::Time;
use crate::validity::Revisions;

/// A time during which read-through calls go to the origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    /// The `name` of the calls that are paused, or `None` for all.
    pub name: Option<String>,
    /// The time until it ends by itself.
    pub remaining: Duration,
}

pub(crate) struct Pauses {
    /// This lets calls skip the lock while there is no pause.
    is_any: AtomicBool,
    ends: Mutex<Vec<(Option<String>, Time)>>,
    clock: Arc<CacheClock>,
    revisions: Arc<Revisions>,
}

impl Pauses {
    pub fn new(clock: Arc<CacheClock>, revisions: Arc<Revisions>) -> Self {
        Self { is_any: AtomicBool::new(false), ends: Mutex::default(), clock, revisions }
    }

    #[inline]
    pub fn covers(&self, name: &str) -> bool {
        self.is_any.load(SeqCst) && self.list().iter().any(|pause| pause.name.as_ref().is_none_or(|it| it == name))
    }

    pub fn list(&self) -> Vec<Pause> {
        let (mut ends, now) = (lock(&self.ends), self.clock.now());
        ends.retain(|(_, end)| now < *end);
        self.is_any.store(!ends.is_empty(), SeqCst);
        ends.iter().map(|(name, end)| Pause { name: name.clone(), remaining: end.since(now) }).collect()
    }

    /// Takes Redis's list in place of this one.
    pub fn replace(&self, pauses: Vec<Pause>) {
        self.change(|ends, now| *ends = pauses.into_iter().map(|pause| (pause.name, now + pause.remaining)).collect());
    }

    /// Does what `pause.lua` does, for a cache without Redis.
    pub fn set(&self, name: Option<String>, duration: Duration) {
        self.change(|ends, now| {
            let resumes_all = name.is_none() && duration.is_zero();
            ends.retain(|(other, _)| *other != name && !resumes_all);
            ends.push((name, now + duration));
        });
    }

    fn change(&self, change: impl FnOnce(&mut Vec<(Option<String>, Time)>, Time)) {
        change(&mut lock(&self.ends), self.clock.now());
        if !self.list().is_empty() {
            self.revisions.bump_global();
        }
    }
}
