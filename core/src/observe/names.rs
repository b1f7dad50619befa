//! The option `name`, by which figures are kept apart.

use std::sync::{Arc, Mutex};

use indexmap::IndexSet;

use crate::host::{hold_forks, lock};

/// A cache keeps figures for this many names. Later ones count under `OTHER`, so that metrics stay bounded.
pub(super) const MOST_NAMES: usize = 1000;
const OTHER: &str = "other";

/// A call's name, and its place among the cache's names.
#[derive(Clone, Debug)]
pub(crate) struct CallName {
    pub text: Arc<str>,
    /// This is 0 for `OTHER`, and for a name that came too late.
    pub index: usize,
    all: Arc<Mutex<IndexSet<Arc<str>>>>,
}

impl CallName {
    /// Returns a new cache's default name.
    pub fn other() -> Self {
        Self { text: OTHER.into(), index: 0, all: Arc::new(Mutex::new([OTHER.into()].into())) }
    }

    /// Returns another name of the same cache.
    pub fn renamed(&self, text: &str) -> Self {
        let _no_fork = hold_forks();
        let (mut all, text) = (lock(&self.all), Arc::<str>::from(text));
        let index = match all.len() <= MOST_NAMES {
            true => all.insert_full(text.clone()).0,
            false => all.get_index_of(&text).unwrap_or(0),
        };
        Self { text, index, all: self.all.clone() }
    }

    pub fn is_default(&self) -> bool {
        *self.text == *OTHER
    }

    /// Returns the name under which the call's figures are kept.
    pub fn counted_as(&self) -> Arc<str> {
        if self.index == 0 { OTHER.into() } else { self.text.clone() }
    }
}
