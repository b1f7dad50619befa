//! A flight's callers, by order of arrival. Most flights have one, which takes no allocation.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Recipient, SlotShare};
use crate::validity::Tags;

/// One caller's waiter_id in a flight.
pub(crate) struct Waiter {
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
pub(crate) struct Waiters {
    /// By number. A caller that leaves makes a gap, until half are gaps.
    row: SmallVec<[(u64, Option<Waiter>); 1]>,
    taken: usize,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.taken == 0
    }

    /// `number` must be higher than all before it.
    pub fn push(&mut self, number: u64, waiter: Waiter) {
        self.row.push((number, Some(waiter)));
        self.taken += 1;
    }

    pub fn get(&self, number: u64) -> Option<&Waiter> {
        self.row[self.position(number)?].1.as_ref()
    }

    pub fn remove(&mut self, number: u64) -> Option<Waiter> {
        let position = self.position(number)?;
        let waiter = self.row[position].1.take()?;
        self.taken -= 1;
        if self.taken < self.row.len().div_ceil(2) {
            self.row.retain(|(_, waiter)| waiter.is_some());
        }
        Some(waiter)
    }

    pub fn numbered(&self) -> impl DoubleEndedIterator<Item = (u64, &Waiter)> {
        self.row.iter().filter_map(|(number, waiter)| Some((*number, waiter.as_ref()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.numbered().map(|(_, waiter)| waiter)
    }

    fn position(&self, number: u64) -> Option<usize> {
        self.row.binary_search_by_key(&number, |(number, _)| *number).ok()
    }
}
