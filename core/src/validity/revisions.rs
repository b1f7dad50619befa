//! Tickets, and the revision counters against which they are checked.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use foldhash::fast::FixedState;

use super::records::BUCKETS;
use super::tags::Tags;
use crate::host::interleaved::{AtomicU32, Mutex, lock};
use crate::host::{PerProcess, forks};
use crate::time::Time;

/// Keys share slots by their hash. A neighbour's change costs a ticket one early renewal, and nothing else.
const SLOTS: usize = if cfg!(feature = "interleavings") { 8 } else { 1 << 16 };

/// The index of tickets by tag has one pair for so many bytes of the memory tier.
const BYTES_PER_INDEXED: u64 = 256;
/// A ticket with more tags than this is indexed under `ANY_TAG` alone.
const MOST_TAGS_INDEXED: usize = 16;
const ANY_TAG: u64 = 0;

/// Lets a binding serve an entry from its own table, until a revision changes or the deadline passes.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The index of the key's revision.
    pub slot: u32,
    /// The key's revision when the ticket was issued.
    pub revision: u32,
    /// The global revision, in slot 0, when the ticket was issued.
    pub global_revision: u32,
    pub(crate) deadline: Time,
}

/// The counters that end tickets. A key's revision changes when one of its entries is replaced, invalidated
/// or evicted, or a tag of one is invalidated. The global revision changes when any entry may have ended.
pub struct Revisions {
    revisions: Counters,
    /// These change when a key is stored or invalidated, whether or not it had an entry.
    key_versions: Counters,
    /// Each pair is a tag's `index_key`, and the slot of a ticket that ends with it.
    by_tag: PerProcess<Mutex<BTreeSet<(u64, u32)>>>,
    /// When the index grows past this, it starts anew and every ticket comes back for a renewal.
    most_indexed: usize,
}

type Counters = Box<[AtomicU32; SLOTS]>;

/// Tells later whether the key has been stored or invalidated since.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeyVersion {
    slot: u32,
    version: u32,
}

impl Revisions {
    /// Returns all revisions, for a host that checks tickets itself. It must not write to them.
    pub fn as_slice(&self) -> &[AtomicU32] {
        &*self.revisions
    }

    pub(crate) fn new(max_memory: u64) -> Self {
        let zeros = || {
            let counters: Box<[AtomicU32]> = (0..SLOTS).map(|_| AtomicU32::new(0)).collect();
            counters.try_into().expect("there is a counter for each slot")
        };
        let most_indexed = (max_memory / BYTES_PER_INDEXED).try_into().unwrap_or(usize::MAX);
        Self { revisions: zeros(), key_versions: zeros(), by_tag: PerProcess::new(), most_indexed }
    }

    pub(crate) fn key_version(&self, key: &str) -> KeyVersion {
        let slot = slot_of(key);
        KeyVersion { slot, version: self.key_versions[slot as usize].load(Acquire) }
    }

    pub(crate) fn is_unchanged(&self, since: KeyVersion) -> bool {
        self.key_versions[since.slot as usize].load(Acquire) == since.version
    }

    /// Changes the key's version. Call this after the change that it announces.
    pub(crate) fn note_change(&self, key: &str) {
        self.key_versions[slot_of(key) as usize].fetch_add(1, SeqCst);
    }

    /// Returns a ticket for whatever is read about the key after this call. Its deadline is yet to be set.
    pub(crate) fn blank_ticket(&self, key: &str) -> Ticket {
        let slot = slot_of(key);
        let revision = self.revision(slot).load(Acquire);
        Ticket { slot, revision, global_revision: self.global(), deadline: Time(i64::MIN) }
    }

    #[inline]
    pub(crate) fn is_revoked(&self, ticket: &Ticket) -> bool {
        self.revision(ticket.slot).load(Acquire) != ticket.revision
    }

    #[inline]
    pub(crate) fn is_globally_outdated(&self, ticket: &Ticket) -> bool {
        self.global() != ticket.global_revision
    }

    /// Ends the key's tickets. Call this after the change that it announces.
    pub(crate) fn revoke(&self, key: &str) {
        self.revision(slot_of(key)).fetch_add(1, SeqCst);
    }

    /// Makes the ticket end with any of the tags. Call this before checking them, so that no invalidation falls
    /// between.
    pub(crate) fn index(&self, ticket: &Ticket, tags: &Tags) {
        let listed = match tags {
            Tags::None => return,
            Tags::Listed(tags) if tags.len() <= MOST_TAGS_INDEXED => tags,
            _ => &[ANY_TAG][..],
        };
        self.index_under(ticket, listed);
    }

    /// Does an `index` for any numbers that stand for something the ticket depends on.
    pub(crate) fn index_under(&self, ticket: &Ticket, tags: &[u64]) {
        let mut by_tag = lock(self.by_tag.get_or_make(Mutex::default));
        if by_tag.len() > self.most_indexed {
            by_tag.clear();
            self.bump_global();
        }
        by_tag.extend(tags.iter().map(|tag| (index_key(*tag), ticket.slot)));
    }

    /// Ends the tickets that have one of the tags. Call this after the change that it announces.
    pub(crate) fn revoke_tagged(&self, tags: impl Iterator<Item = u64>) {
        self.revoke_under(tags.chain([ANY_TAG]));
    }

    pub(crate) fn revoke_under(&self, tags: impl IntoIterator<Item = u64>) {
        self.revoke_between(tags.into_iter().map(|tag| (tag, tag)));
    }

    /// Ends the tickets whose tags share a bucket of the ledger with this one.
    pub(super) fn revoke_bucket(&self, tag: u64) {
        let bucket_bits = BUCKETS as u64 - 1;
        self.revoke_between([(tag & bucket_bits, tag | !bucket_bits)]);
    }

    fn revoke_between(&self, tags: impl IntoIterator<Item = (u64, u64)>) {
        let mut by_tag = lock(self.by_tag.get_or_make(Mutex::default));
        for (first, last) in tags {
            while let Some(&(key, slot)) = by_tag.range((index_key(first), 0)..=(index_key(last), u32::MAX)).next() {
                by_tag.remove(&(key, slot));
                self.revision(slot).fetch_add(1, SeqCst);
            }
        }
    }

    /// Makes every ticket come back for a renewal. Call this after the change that it announces.
    pub(crate) fn bump_global(&self) {
        self.revisions[0].fetch_add(1, SeqCst);
    }

    /// The count of forks is added, so that a fork ends all tickets without a handler that finds every cache.
    #[inline]
    fn global(&self) -> u32 {
        self.revisions[0].load(Acquire).wrapping_add(forks())
    }

    #[inline]
    fn revision(&self, slot: u32) -> &AtomicU32 {
        &self.revisions[slot as usize % SLOTS]
    }
}

/// Puts a tag's bucket first, so that the tags of a bucket are neighbours in the index.
fn index_key(tag: u64) -> u64 {
    tag.rotate_right(BUCKETS.trailing_zeros())
}

fn slot_of(key: &str) -> u32 {
    ((FixedState::default().hash_one(key) % SLOTS as u64) as u32).max(1)
}
