//! Requests to Redis that other tasks answer or share.

use std::sync::{Arc, Mutex, Weak};

use foldhash::HashMap;
use tokio::sync::{OnceCell, watch};

use crate::host::lock;
use crate::validity::{ListId, Parts};

/// Counts the echoes that have arrived for each token that somebody waits for.
#[derive(Default)]
pub(crate) struct Echoes(pub(super) Mutex<HashMap<u64, watch::Sender<usize>>>);

impl Echoes {
    pub fn receive(&self, token: u64) {
        lock(&self.0).get(&token).inspect(|count| count.send_modify(|count| *count += 1));
    }
}

/// Lets the entries of a batch, which all name one list, load and check it once.
#[derive(Default)]
pub(crate) struct LoadedLists(pub(super) Mutex<HashMap<ListId, Loaded>>);

pub(super) enum Loaded {
    Loading(Weak<OnceCell<Option<Arc<Parts>>>>),
    /// With the bus's generation when it was checked.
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
