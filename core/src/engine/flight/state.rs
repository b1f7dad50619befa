//! One fetch and its waiters in this process. Its key's lock in the table guards all of it.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::id::Sharing;
use super::mailbox::Notice;
use super::remote::RemoteFetch;
use super::waiters::{Waiter, Waiters};
use crate::entry::Entry;
use crate::error::{Error, ErrorKind, quoted};
use crate::fleet::{Expected, Failure, FailureKind};
use crate::validity::{Stamp, Tags};

/// A caller waits through no more slow failures of other callers' fetches than this.
const MOST_SLOW_FAILURES: u32 = 3;

pub(crate) struct Flight {
    pub key: Arc<str>,
    pub sharing: Sharing,
    pub phase: Phase,
    /// The flight has taken over the waiters of an earlier one.
    pub takeover: bool,
    /// The key was invalidated during the fetch. The flight answers its waiters, but takes no more and stores nothing.
    pub detached: bool,
    /// The fetch is past its `timeout`. The flight has passed its waiters on, but may still store its result.
    pub late: bool,
    /// How often the key has been invalidated so far.
    pub invalidations: u32,
    pub slow_failures: u32,
    pub waiters: Waiters,
    /// The waiters that have not yet been told that they wait for somebody else.
    unblocked: SmallVec<[u64; 2]>,
    /// The entry that is being replaced, while it is known to be current.
    pub old_entry: Option<Entry>,
    /// The id of the entry in Redis that is of no use to the callers.
    pub skip: Option<u64>,
    /// Memory has an unverified entry, which Redis is to confirm or deny.
    pub verifying: bool,
    /// The flight's name in Redis, as a waiter or as the lease's holder.
    pub token: u64,
    /// Waiting for another process is of no use, so this one fetches without the lease.
    pub leaseless: bool,
    pub expected: Expected,
    /// The bus has said that the lease is this flight's.
    pub is_heir: bool,
    /// A caller has asked for a refresh, so the commit tells every process.
    pub is_refresh: bool,
    /// A fetch in another process may have begun before that caller came.
    pub voids_lease: bool,
    pub remote: Option<Box<RemoteFetch>>,
    /// Makes the task that drives or supervises the flight look at it again.
    pub wakeup: Arc<Notify>,
}

pub(crate) enum Phase {
    /// The flight is asking Redis, or about to.
    Asking,
    /// Another process has the lease.
    Waiting,
    /// The flight waits for a slot, or for an earlier fetch of its key to end.
    Queued,
    Fetching(Fetching),
    Committing,
}

pub(crate) struct Fetching {
    /// The thread that the fetcher needs, or 0.
    pub thread: usize,
    pub deadline: Instant,
    pub leased: bool,
    /// Whether a task looks after the deadline and the lease. A lone fetch without Redis needs none.
    pub supervised: bool,
    pub tags: Tags,
    pub stamp: Stamp,
    /// The bus's generation when the fetch began.
    pub generation: u64,
}

impl Flight {
    pub fn new(key: Arc<str>, sharing: Sharing) -> Self {
        Self {
            key,
            sharing,
            phase: Phase::Asking,
            takeover: false,
            detached: false,
            late: false,
            invalidations: 0,
            slow_failures: 0,
            waiters: Waiters::new(),
            unblocked: SmallVec::new(),
            old_entry: None,
            skip: None,
            verifying: false,
            token: 0,
            leaseless: false,
            expected: Expected::Unknown,
            is_heir: false,
            is_refresh: false,
            voids_lease: false,
            remote: None,
            wakeup: Arc::default(),
        }
    }

    /// Returns a new flight that has taken over this one's waiters.
    pub fn successor(&mut self) -> Self {
        Self {
            takeover: true,
            waiters: std::mem::take(&mut self.waiters),
            old_entry: self.old_entry.take(),
            skip: self.skip,
            is_refresh: self.is_refresh,
            invalidations: self.invalidations,
            slow_failures: self.slow_failures,
            ..Self::new(self.key.clone(), self.sharing)
        }
    }

    pub fn fetching(&self) -> Option<&Fetching> {
        if let Phase::Fetching(fetching) = &self.phase { Some(fetching) } else { None }
    }

    pub fn is_leased(&self) -> bool {
        self.fetching().is_some_and(|fetching| fetching.leased)
    }

    /// Returns true if the caller waits for somebody else from the start.
    pub fn add_waiter(&mut self, number: u64, waiter: Waiter) -> bool {
        // The caller may bring the very slot that this flight, or the lease's holder, is queueing for.
        let brings_slot = || !waiter.slots_at_hand().is_empty();
        let brings_turn = || waiter.is_nested() && !self.waiters.values().any(|other| other.is_nested());
        let needs_new_fetch = || self.remote.as_ref().is_some_and(|remote| remote.awaited != 0);
        match self.phase {
            Phase::Asking => self.unblocked.push(number),
            Phase::Queued if brings_slot() || brings_turn() => self.wakeup.notify_one(),
            Phase::Waiting if brings_slot() || needs_new_fetch() => self.wakeup.notify_one(),
            _ => {}
        }
        let waiter = Waiter { invalidations: self.invalidations, slow_failures: self.slow_failures, ..waiter };
        self.waiters.insert(number, Box::new(waiter));
        !matches!(self.phase, Phase::Asking)
    }

    /// Makes sure that the flight's result comes from a fetch that has yet to begin.
    pub fn make_refresh(&mut self) {
        (self.is_refresh, self.voids_lease) = (true, true);
        if !self.waiters.is_empty() && matches!(self.phase, Phase::Asking | Phase::Waiting) {
            self.wakeup.notify_one();
        }
    }

    pub fn last_waiter(&self) -> u64 {
        self.waiters.last_key_value().map_or(0, |(number, _)| *number)
    }

    /// Tells the waiters that they wait for somebody else, except those that are `spared`.
    pub fn block(&mut self, spared: impl Fn(&Waiter) -> bool) {
        self.unblocked.retain(|number| {
            let Some(waiter) = self.waiters.get(number) else { return false };
            if !spared(waiter) {
                waiter.recipient.post(Notice::Blocked);
            }
            spared(waiter)
        });
    }

    /// Lets the waiters that have a fallback use it.
    pub fn offer_fallback(&self) {
        for waiter in self.waiters.values().filter(|waiter| waiter.has_fallback) {
            waiter.recipient.post(Notice::LeaderFailed);
        }
    }

    /// Acts on a failure whose error the waiters do not share, and fails those that have waited long enough.
    pub fn note_failure(&mut self, failure: &Failure) {
        if failure.kind != FailureKind::Final {
            self.offer_fallback();
        }
        if failure.kind == FailureKind::Slow {
            self.slow_failures += 1;
            let message = format!(
                "{MOST_SLOW_FAILURES} fetches of {} in a row failed while this call waited; the last, since {}",
                quoted(&self.key),
                failure.cause.escape_debug(),
            );
            let (error, failures) = (Error::new(ErrorKind::FetchFailed, message), self.slow_failures);
            self.dismiss(|_, waiter| {
                (failures - waiter.slow_failures >= MOST_SLOW_FAILURES).then(|| Notice::Failed(error.clone()))
            });
        }
    }

    /// Takes out each waiter for which there is a notice, and sends it that.
    pub fn dismiss(&mut self, notice: impl Fn(u64, &Waiter) -> Option<Notice>) {
        self.waiters.retain(|number, waiter| notice(*number, waiter).map(|it| waiter.recipient.post(it)).is_none());
    }

    /// Returns how many waiters were told.
    pub fn tell_all(&self, notice: impl Fn(&Waiter) -> Notice) -> usize {
        self.waiters.values().filter(|waiter| waiter.recipient.post(notice(waiter))).count()
    }

    /// Returns the waiter that is to fetch: the first to come, or for a takeover the newest, whose caller has
    /// the most time left. Under a limit, one that has a slot or is nested comes before both, and a refresher after.
    pub fn next_leader(&self) -> Option<(u64, &Waiter)> {
        let candidates = || {
            let all = self.waiters.iter().map(|(number, waiter)| (*number, &**waiter));
            all.filter(|(_, waiter)| !waiter.recipient.is_busy())
        };
        let mut leader = if self.takeover { candidates().next_back() } else { candidates().next() }?;
        if !leader.1.shares.is_empty() {
            let rank = |waiter: &Waiter| (waiter.slots_at_hand().len(), !waiter.refreshing, waiter.is_nested());
            let best = candidates().rev().max_by_key(|(_, waiter)| rank(waiter));
            leader = best.filter(|(_, best)| rank(best) > rank(leader.1)).unwrap_or(leader);
        }
        // A task cannot run while another caller blocks its thread.
        let blocks_leader = |(_, other): &(u64, &Waiter)| other.blocking && other.thread == leader.1.thread;
        Some(if leader.1.blocking { None } else { candidates().find(blocks_leader) }.unwrap_or(leader))
    }

    /// Acts on an invalidation of the key. A flight that has not begun fetching just asks again.
    pub fn invalidate(&mut self) {
        (self.old_entry, self.verifying) = (None, false);
        self.invalidations = self.invalidations.wrapping_add(1);
        match self.phase {
            Phase::Fetching(_) | Phase::Committing => self.detached = true,
            Phase::Asking | Phase::Waiting => self.wakeup.notify_one(),
            Phase::Queued => {}
        }
    }
}
