//! A flight's callers, by order of arrival.

use std::collections::BTreeMap;
use std::time::Duration;

use super::mailbox::Recipient;
use super::slots::{SlotShares, Slots};
use crate::validity::Tags;

/// One caller in a flight.
pub(crate) struct Waiter {
    pub recipient: Recipient,
    pub thread: usize,
    pub blocking: bool,
    /// The caller has a value to serve, and is here only to refresh it.
    pub refreshing: bool,
    pub has_fallback: bool,
    pub timeout: Duration,
    pub tags: Tags,
    pub shares: SlotShares,
    /// This is `None` if the process may have been behind on invalidations when the call began.
    pub baseline: Option<Baseline>,
    /// The flight's `invalidations` when the caller came.
    pub invalidations: u32,
    /// The flight's `slow_failures` when the caller came.
    pub slow_failures: u32,
}

/// What the process knew of invalidations when a call began. Another process's overtaken result is judged by it.
#[derive(Clone, Copy)]
pub(crate) struct Baseline {
    /// The bus's generation.
    pub generation: u64,
    pub ledger_version: u64,
}

/// Waiters are numbered, and later ones have higher numbers.
pub(crate) type Waiters = BTreeMap<u64, Box<Waiter>>;

impl Waiter {
    /// Returns the slots that the caller can use without taking new ones.
    pub fn slots_at_hand(&self) -> Slots {
        self.shares.iter().filter_map(|share| share.at_hand()).collect()
    }

    /// Returns true if the caller is sure to get a turn on a slot of its parent's.
    pub fn is_nested(&self) -> bool {
        self.shares.iter().any(|share| share.is_nested())
    }
}
