//! Callers on one event loop that wait as one call, so that each costs the core nothing.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::seeker::Seeker;
use super::sight::Sight;
use super::{Call, Caller, Step};
use crate::engine::Engine;
use crate::error::Result;
use crate::host::{gathered, lock};
use crate::memory::Ticket;
use crate::options::Rules;
use crate::stats::Figure;
use crate::tags::Tags;

/// A ride takes callers for this part of `wait`, which is what its first caller may wait longer.
const BOARDING_PER_WAIT: u32 = 100;
/// An invalidation that the bus has missed reaches the last rider this much later.
const LONGEST_BOARDING: Duration = Duration::from_millis(20);

/// Leave for more callers to share a [`Step::Wait`], from [`lookup_with_ride`](crate::Cache::lookup_with_ride).
///
/// The wait belongs to a group: the first caller, and each that boards. A member that is cancelled
/// just leaves, and the last to leave drops the wait. When the wait ends, so does boarding:
///
/// - A hit or an error is every member's.
/// - A permit's step is the newest member's alone. Before that one's fetcher runs, the others
///   [`resume`](Self::resume).
pub struct Ride {
    ticket: Ticket,
    engine: Arc<Engine>,
    rules: Arc<Rules>,
    key: Arc<str>,
    tags: Tags,
    group: Group,
}

/// What a ride's calls pass on to each other.
#[derive(Clone)]
pub(super) struct Group(Arc<Mutex<Members>>);

struct Members {
    /// How many there are, besides the one that the call stands for.
    riders: u64,
    /// What each has been counted as.
    figures: SmallVec<[Figure; 2]>,
    deadline: Option<Instant>,
    private: bool,
}

impl Ride {
    /// While this holds, a caller may board if it is on the same loop, has the same view, key and
    /// tags, is not inside a fetcher, and is neither private nor blocking.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Adds callers that have boarded to [`stats`](crate::Cache::stats).
    pub fn count(&self, riders: u64) {
        let mut members = lock(&self.group.0);
        members.riders += riders;
        members.figures.iter().for_each(|figure| figure(&self.engine.services.counters).add(riders));
    }

    /// The group's next step, after a member has left with a permit. [`count`](Self::count) them all first.
    pub fn resume(&self) -> Result<Step> {
        let mut members = lock(&self.group.0);
        members.riders = members.riders.saturating_sub(1);
        let mut seeker = Seeker::of(self.key.clone(), self.tags.clone(), members.private);
        seeker.counted_as_miss = !members.figures.is_empty();
        let sight = Sight::of(&self.engine, &self.key, &self.rules, Some(0));
        let mut call = Call::new(&self.engine, &self.rules, smallvec![seeker], Caller::default(), sight.now);
        (call.deadline, call.group) = (members.deadline, Some(self.group.clone()));
        drop(members);
        gathered(|| {
            call.look_first(sight);
            call.step()
        })
        .0
    }

    /// Makes a group of a call that has just taken a seat. `blank` is from before it began, so that
    /// it holds only while a new caller would have seen what this call saw.
    pub(super) fn on(call: &mut Call, blank: Ticket) -> Self {
        let seeker = &call.seekers[0];
        let figures: &[Figure] = if seeker.counted_as_miss { &[|all| &all.misses, |all| &all.coalesced] } else { &[] };
        let members = Members { riders: 0, figures: figures.into(), deadline: None, private: false };
        Self {
            ticket: Ticket { deadline: call.began + boarding(&call.rules), ..blank },
            engine: call.engine.clone(),
            rules: call.rules.clone(),
            key: seeker.key.clone(),
            tags: seeker.tags.clone(),
            group: call.group.insert(Group(Arc::new(Mutex::new(members)))).clone(),
        }
    }
}

impl Group {
    /// Notes what the call was counted as, and returns how many riders to count with it.
    pub fn note(&self, figure: Figure) -> u64 {
        let mut members = lock(&self.0);
        members.figures.push(figure);
        members.riders
    }

    /// The call goes on for one member, and leaves the others where it had got to.
    pub fn part(self, deadline: Option<Instant>, private: bool) {
        let mut members = lock(&self.0);
        (members.deadline, members.private) = (deadline, private);
    }
}

/// How long after its call began a ride takes callers.
pub(super) fn boarding(rules: &Rules) -> Duration {
    (rules.wait() / BOARDING_PER_WAIT).min(LONGEST_BOARDING)
}
