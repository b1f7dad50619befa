//! One fetch and its waiters in this process. All of it is guarded by its key's lock in the table.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Notice;
use super::seats::{Seat, Seats};
use crate::entry::Entry;
use crate::ledger::Stamp;
use crate::tags::Tags;

/// Who shares a flight, and where its result goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lane {
    /// Callers of this variant, in the whole fleet. The result is stored.
    Stored(u64),
    /// Callers of this variant with a `ttl` of 0, in this process.
    Unstored(u64),
    /// Nobody else.
    Private,
}

/// Finds a flight in the table, unless it has ended.
#[derive(Clone)]
pub(crate) struct FlightId {
    pub key: Arc<str>,
    pub shard: usize,
    pub number: u64,
}

pub(super) struct Flight {
    pub key: Arc<str>,
    pub lane: Lane,
    pub phase: Phase,
    /// An earlier leader left it its waiters.
    pub takeover: bool,
    /// Invalidated while it fetched: it answers its waiters, but takes no more and stores nothing.
    pub detached: bool,
    /// Invalidations of the key so far.
    pub invalidations: u32,
    pub seats: Seats,
    /// The seats that have not yet been told that they wait for somebody else.
    unblocked: SmallVec<[u64; 2]>,
    /// The entry that is being replaced, while it is known to be current.
    pub held: Option<Entry>,
    /// The id of the entry in Redis that is of no use to the callers.
    pub skip: Option<u64>,
    /// Memory has a suspect entry, which Redis is to confirm or deny.
    pub verifying: bool,
    /// The flight's name in Redis, as a waiter or as the lease's holder.
    pub token: u64,
    /// Another process's result could not be stored, so this one fetches without the lease.
    pub leaseless: bool,
    pub poke: Poke,
}

pub(super) enum Phase {
    /// Asking Redis, or about to.
    Asking,
    /// Another process has the lease.
    Waiting,
    /// Waiting for a slot, or for one of two earlier fetches to end.
    Queued,
    Fetching(Fetching),
    Committing,
}

pub(super) struct Fetching {
    /// The thread that the fetcher needs, or 0.
    pub thread: usize,
    pub deadline: Instant,
    pub leased: bool,
    /// Whether a task looks after the deadline and the lease. A lone fetch without Redis needs none.
    pub watched: bool,
    pub tags: Tags,
    pub stamp: Stamp,
    /// The bus's generation when the fetch began.
    pub generation: u64,
}

/// Makes the task that drives or watches the flight look at it again. Most flights have no such task.
#[derive(Default)]
pub(super) struct Poke {
    bell: OnceCell<Arc<Notify>>,
    came_early: Cell<bool>,
}

impl Poke {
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
    pub fn new(key: Arc<str>, lane: Lane) -> Self {
        Self {
            key,
            lane,
            phase: Phase::Asking,
            takeover: false,
            detached: false,
            invalidations: 0,
            seats: Seats::default(),
            unblocked: SmallVec::new(),
            held: None,
            skip: None,
            verifying: false,
            token: 0,
            leaseless: false,
            poke: Poke::default(),
        }
    }

    pub fn fetching(&self) -> Option<&Fetching> {
        if let Phase::Fetching(fetching) = &self.phase { Some(fetching) } else { None }
    }

    /// True if the caller waits for somebody else from the start.
    pub fn seat(&mut self, number: u64, seat: Seat) -> bool {
        let blocked = !matches!(self.phase, Phase::Asking);
        if !blocked {
            self.unblocked.push(number);
        } else if matches!(self.phase, Phase::Queued)
            && seat.share.as_ref().is_some_and(|share| share.current().is_some())
        {
            // It brings a slot, perhaps the very one that the flight waits for.
            self.poke.notify_one();
        }
        self.seats.push(number, Seat { invalidations: self.invalidations, ..seat });
        blocked
    }

    /// Tells the seats that they wait for somebody else, except those that are `spared`.
    pub fn block(&mut self, spared: impl Fn(&Seat) -> bool) {
        self.unblocked.retain(|number| {
            let Some(seat) = self.seats.get(*number) else { return false };
            if !spared(seat) {
                seat.recipient.post(Notice::Blocked);
            }
            spared(seat)
        });
    }

    pub fn report_setback(&self) {
        for seat in self.seats.iter().filter(|seat| seat.has_fallback) {
            seat.recipient.post(Notice::Setback);
        }
    }

    /// Returns how many seats were told.
    pub fn tell_all(&self, notice: impl Fn(&Seat) -> Notice) -> usize {
        self.seats.iter().filter(|seat| seat.recipient.post(notice(seat))).count()
    }

    /// The seats whose callers could fetch now, by order of arrival.
    pub fn candidates(&self) -> impl DoubleEndedIterator<Item = (u64, &Seat)> {
        self.seats.numbered().filter(|(_, seat)| !seat.recipient.is_busy())
    }

    /// Takes out the seat that is to fetch: the first to come, or for a takeover the newest, whose
    /// caller has the most time left.
    pub fn elect(&mut self) -> Option<Seat> {
        let takeover = self.takeover;
        let (number, seat) = if takeover { self.candidates().next_back() } else { self.candidates().next() }?;
        // A task cannot run while another caller blocks its thread.
        let blocks_it = |(_, other): &(u64, &Seat)| other.blocking && other.thread == seat.thread;
        let blocker = if takeover || seat.blocking { None } else { self.candidates().find(blocks_it) };
        let number = blocker.map_or(number, |(number, _)| number);
        self.seats.remove(number)
    }

    /// What an invalidation of the key does. A flight that has not begun fetching just asks again.
    pub fn invalidate(&mut self) {
        (self.held, self.verifying) = (None, false);
        self.invalidations = self.invalidations.wrapping_add(1);
        match self.phase {
            Phase::Fetching(_) | Phase::Committing => self.detached = true,
            Phase::Asking | Phase::Waiting => self.poke.notify_one(),
            Phase::Queued => {}
        }
    }
}
