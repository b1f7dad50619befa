//! Requests to Redis that other tasks answer or share.

use std::sync::{Arc, Mutex, Weak};

use foldhash::HashMap;
use tokio::sync::{OnceCell, watch};

use crate::host::lock;
use crate::validity::{ListId, Parts};

/// Counts the echoes that have arrived for each token that somebody waits for.
#[derive(Default)]
pub(crate) struct Echoes(Mutex<HashMap<u64, watch::Sender<usize>>>);

impl Echoes {
    pub(super) fn expect(&self, token: u64) -> watch::Receiver<usize> {
        let mut expected = lock(&self.0);
        if expected.len() == expected.capacity() {
            expected.retain(|_, count| !count.is_closed());
        }
        expected.entry(token).or_default().subscribe()
    }

    pub fn receive(&self, token: u64) {
        lock(&self.0).get(&token).inspect(|count| count.send_modify(|count| *count += 1));
    }
}

/// Lets the entries of a batch, which all name one list, load and check it once.
#[derive(Default)]
pub(crate) struct LoadedLists(pub(super) Mutex<HashMap<ListId, Loaded>>);

pub(super) enum Loaded {
    Loading(Weak<OnceCell<Option<Arc<Parts>>>>),
    /// Each list comes with the bus's generation when it was checked.
    Checked(Weak<Parts>, u64),
}

impl Loaded {
    pub fn is_alive(&self) -> bool {
        match self {
            Self::Loading(loading) => loading.strong_count() > 0,
            Self::Checked(parts, _) => parts.strong_count() > 0,
        }
    }
}

/// What a process knows of the last real `clear`.
#[derive(Clone, Copy)]
pub(super) struct LastClear {
    /// The ledger's `cleared` when this was found out.
    pub cleared: u64,
    pub count: u64,
    /// The bus's generation when all copies were known to have the count.
    pub copied_in: Option<u64>,
}
