use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::fast::RandomState;
use papaya::Guard;

use crate::entry::Entry;
use crate::host::this_thread;
use crate::validity::Ticket;

/// Retired values are freed in batches, and a batch of values larger than this would dwarf `max_memory`.
const LARGE_VALUE: usize = 1 << 16;

type Table = papaya::HashMap<Box<str>, Ticketed, RandomState>;

/// The ticket table of Rust and C callers: what a binding keeps for its host, but without a lock.
/// Hosts that keep their own never make it.
#[derive(Default)]
pub(crate) struct TicketTable(OnceLock<Table>);

struct Ticketed {
    entry: Entry,
    ticket: Ticket,
    rules: u64,
    /// Only tickets near expiry count their hits, so that threads do not contend for this.
    hits: Option<AtomicU32>,
}

impl TicketTable {
    /// What holding an entry takes besides its key, in a table that may be half empty.
    pub const BYTES: usize = size_of::<Ticketed>() + 96;

    /// Returns a hit with the calling thread's number, since each thread-local costs a shared library a call.
    #[inline]
    pub fn hit(&self, key: &str, rules: u64, is_ticket_valid: impl FnOnce(&Ticket) -> bool) -> Option<(Entry, usize)> {
        let (table, thread) = (self.0.get()?, living_thread()?);
        let table = table.pin();
        let ticketed =
            table.get(key).filter(|ticketed| ticketed.rules == rules && is_ticket_valid(&ticketed.ticket))?;
        if let Some(hits) = &ticketed.hits {
            hits.fetch_add(1, Relaxed);
        }
        Some((ticketed.entry.clone(), thread))
    }

    pub fn take_hits(&self, key: &str) -> u32 {
        self.readable().and_then(|table| Some(table.pin().get(key)?.hits.as_ref()?.swap(0, Relaxed))).unwrap_or(0)
    }

    pub fn insert(&self, key: &str, rules: u64, entry: Entry, ticket: Ticket, counts_hits: bool) {
        self.0.get_or_init(Table::default);
        if let Some(table) = self.readable() {
            table
                .pin()
                .insert(key.into(), Ticketed { entry, ticket, rules, hits: counts_hits.then(AtomicU32::default) });
        }
    }

    /// Removes a key whose ticket has been revoked. This only frees memory.
    pub fn remove(&self, key: &str) {
        let Some(table) = self.readable() else { return };
        let guard = table.guard();
        if table.remove(key, &guard).is_some_and(|ticketed| ticketed.entry.bytes().len() > LARGE_VALUE) {
            guard.flush();
        }
    }

    fn readable(&self) -> Option<&Table> {
        self.0.get().filter(|_| living_thread().is_some())
    }
}

/// Returns this thread's number, or `None` in an exit handler, where papaya's pinning would panic.
#[inline]
fn living_thread() -> Option<usize> {
    struct Witness(usize);
    impl Drop for Witness {
        fn drop(&mut self) {}
    }
    // This thread-local is made after papaya's, so it is destroyed first.
    thread_local!(static WITNESS: Witness = {
        drop(Table::default().guard());
        Witness(this_thread())
    });
    WITNESS.try_with(|witness| witness.0).ok()
}
