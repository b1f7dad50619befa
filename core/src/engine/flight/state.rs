//! One fetch and its waiters in this process. All of it is guarded by its key's lock in the table.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::waiters::{Waiter, Waiters};
use super::{Notice, Sharing};
use crate::entry::Entry;
use crate::validity::Stamp;
use crate::validity::Tags;

pub(crate) struct Flight {
    pub key: Arc<str>,
    pub sharing: Sharing,
    pub phase: Phase,
    /// An earlier leader left it its waiters.
    pub takeover: bool,
    /// Invalidated while it fetched: it answers its waiters, but takes no more and stores nothing.
    pub detached: bool,
    /// Invalidations of the key so far.
    pub invalidations: u32,
    pub waiters: Waiters,
    /// The waiters that have not yet been told that they wait for somebody else.
    unblocked: SmallVec<[u64; 2]>,
    /// The entry that is being replaced, while it is known to be current.
    pub old_entry: Option<Entry>,
    /// The id of the entry in Redis that is of no use to the callers.
    pub skip: Option<u64>,
    /// Memory has a unverified entry, which Redis is to confirm or deny.
    pub verifying: bool,
    /// The flight's name in Redis, as a waiter or as the lease's holder.
    pub token: u64,
    /// Another process's result could not be stored, so this one fetches without the lease.
    pub leaseless: bool,
    pub wakeup: Wakeup,
}

pub(crate) enum Phase {
    /// Asking Redis, or about to.
    Asking,
    /// Another process has the lease.
    Waiting,
    /// Waiting for a slot, or for one of two earlier fetches to end.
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

/// Makes the task that drives or watches the flight look at it again. Most flights have no such task.
#[derive(Default)]
pub(crate) struct Wakeup {
    bell: OnceCell<Arc<Notify>>,
    came_early: Cell<bool>,
}

impl Wakeup {
    pub fn notify_one(&self) {
        self.bell.get().map_or_else(|| self.came_early.set(true), |bell| bell.notify_one());
    }

    /// What the task waits on.
    pub fn bell(&self) -> Arc<Notify> {
        let bell = self.bell.get_or_init(Arc::default);
        if self.came_early.take() {
            bell.notify_one();
        }
        bell.clone()
    }
}

impl Flight {
    pub fn new(key: Arc<str>, sharing: Sharing) -> Self {
        Self {
            key,
            sharing,
            phase: Phase::Asking,
            takeover: false,
            detached: false,
            invalidations: 0,
            waiters: Waiters::default(),
            unblocked: SmallVec::new(),
            old_entry: None,
            skip: None,
            verifying: false,
            token: 0,
            leaseless: false,
            wakeup: Wakeup::default(),
        }
    }

    pub fn fetching(&self) -> Option<&Fetching> {
        if let Phase::Fetching(fetching) = &self.phase { Some(fetching) } else { None }
    }

    /// True if the caller waits for somebody else from the start.
    pub fn add_waiter(&mut self, number: u64, waiter: Waiter) -> bool {
        let blocked = !matches!(self.phase, Phase::Asking);
        if !blocked {
            self.unblocked.push(number);
        } else if matches!(self.phase, Phase::Queued)
            && waiter.share.as_ref().is_some_and(|share| share.current().is_some())
        {
            // It brings a slot, perhaps the very one that the flight waits for.
            self.wakeup.notify_one();
        }
        self.waiters.push(number, Waiter { invalidations: self.invalidations, ..waiter });
        blocked
    }

    /// Tells the waiters that they wait for somebody else, except those that are `spared`.
    pub fn block(&mut self, spared: impl Fn(&Waiter) -> bool) {
        self.unblocked.retain(|number| {
            let Some(waiter) = self.waiters.get(*number) else { return false };
            if !spared(waiter) {
                waiter.recipient.post(Notice::Blocked);
            }
            spared(waiter)
        });
    }

    pub fn report_failure(&self) {
        for waiter in self.waiters.iter().filter(|waiter| waiter.has_fallback) {
            waiter.recipient.post(Notice::LeaderFailed);
        }
    }

    /// Returns how many waiters were told.
    pub fn tell_all(&self, notice: impl Fn(&Waiter) -> Notice) -> usize {
        self.waiters.iter().filter(|waiter| waiter.recipient.post(notice(waiter))).count()
    }

    /// The waiters whose callers could fetch now, by order of arrival.
    pub fn candidates(&self) -> impl DoubleEndedIterator<Item = (u64, &Waiter)> {
        self.waiters.numbered().filter(|(_, waiter)| !waiter.recipient.is_busy())
    }

    /// Takes out the waiter that is to fetch: the first to come, or for a takeover the newest, whose
    /// caller has the most time left.
    pub fn elect(&mut self) -> Option<Waiter> {
        let takeover = self.takeover;
        let (number, waiter) = if takeover { self.candidates().next_back() } else { self.candidates().next() }?;
        // A task cannot run while another caller blocks its thread.
        let blocks_it = |(_, other): &(u64, &Waiter)| other.blocking && other.thread == waiter.thread;
        let blocker = if takeover || waiter.blocking { None } else { self.candidates().find(blocks_it) };
        let number = blocker.map_or(number, |(number, _)| number);
        self.waiters.remove(number)
    }

    /// What an invalidation of the key does. A flight that has not begun fetching just asks again.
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
