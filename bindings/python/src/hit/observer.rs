//! What a view reports of its calls: its tickets' hits, and whether it makes spans.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use herdgate::Cache;

/// A view shares this with the views that are derived from it, since they have its `name`.
pub struct Observer {
    cache: Cache,
    /// The hits that have yet to be added to the core's statistics. It changes only under the table's lock,
    /// so a hit needs no atomic addition.
    hits: AtomicU64,
    /// The engine's switch.
    is_traced: Arc<AtomicBool>,
}

impl Observer {
    pub fn new(cache: Cache, is_traced: Arc<AtomicBool>) -> Self {
        Self { cache, hits: AtomicU64::new(0), is_traced }
    }

    pub fn is_traced(&self) -> bool {
        self.is_traced.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn count_hit(&self) {
        self.hits.store(self.hits.load(Relaxed) + 1, Relaxed);
    }

    /// Adds the hits to the core's figures for the view's name.
    pub(super) fn report_hits(&self) {
        self.cache.count_ticket_hits(self.hits.swap(0, Relaxed));
    }

    pub(super) fn forget_hits(&self) {
        self.hits.store(0, Relaxed);
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.report_hits();
    }
}
