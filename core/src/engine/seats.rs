//! A flight's callers, by order of arrival. Most flights have one, which takes no allocation.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Recipient, SlotShare};
use crate::tags::Tags;

/// One caller's place in a flight.
pub(crate) struct Seat {
    pub recipient: Recipient,
    pub thread: usize,
    pub blocking: bool,
    /// It has a value to serve, and is here only to refresh it.
    pub refreshing: bool,
    pub has_fallback: bool,
    pub timeout: Duration,
    pub tags: Tags,
    pub share: Option<Arc<SlotShare>>,
    /// The flight's `invalidations` when it came.
    pub invalidations: u32,
}

#[derive(Default)]
pub(super) struct Seats {
    /// By number. A caller that leaves makes a gap, until half are gaps.
    row: SmallVec<[(u64, Option<Seat>); 1]>,
    taken: usize,
}

impl Seats {
    pub fn is_empty(&self) -> bool {
        self.taken == 0
    }

    /// `number` must be higher than all before it.
    pub fn push(&mut self, number: u64, seat: Seat) {
        self.row.push((number, Some(seat)));
        self.taken += 1;
    }

    pub fn get(&self, number: u64) -> Option<&Seat> {
        self.row[self.position(number)?].1.as_ref()
    }

    pub fn remove(&mut self, number: u64) -> Option<Seat> {
        let position = self.position(number)?;
        let seat = self.row[position].1.take()?;
        self.taken -= 1;
        if self.taken < self.row.len().div_ceil(2) {
            self.row.retain(|(_, seat)| seat.is_some());
        }
        Some(seat)
    }

    pub fn numbered(&self) -> impl DoubleEndedIterator<Item = (u64, &Seat)> {
        self.row.iter().filter_map(|(number, seat)| Some((*number, seat.as_ref()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Seat> {
        self.numbered().map(|(_, seat)| seat)
    }

    fn position(&self, number: u64) -> Option<usize> {
        self.row.binary_search_by_key(&number, |(number, _)| *number).ok()
    }
}
