use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use foldhash::fast::FixedState;

use crate::host::forks;
use crate::host::interleaved::AtomicU32;
use crate::time::Time;

/// Keys share words. A neighbour's change costs a ticket one early renewal, and nothing else.
const WORDS: usize = if cfg!(feature = "interleavings") { 8 } else { 1 << 16 };

/// Leave to serve an entry without asking the cache, until a word changes or the deadline passes.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The index of the key's word.
    pub word: u32,
    /// What that word held when the ticket was issued.
    pub value: u32,
    /// What word 0 held.
    pub doubt: u32,
    pub(crate) deadline: Time,
}

/// The words that revoke tickets. Word 0 changes when the whole cache is in doubt; a key's word,
/// when an entry of that key is replaced, invalidated or about to be evicted.
pub struct TicketWords {
    words: Words,
    /// Change when a key is stored or invalidated, whether or not it had an entry.
    marks: Words,
}

type Words = Box<[AtomicU32; WORDS]>;

/// Tells later whether the key has been stored or invalidated since.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mark {
    word: u32,
    value: u32,
}

impl TicketWords {
    /// All the words, for a host that checks tickets itself. It must not write to them.
    pub fn as_slice(&self) -> &[AtomicU32] {
        &*self.words
    }

    pub(crate) fn new() -> Self {
        let zeros = || {
            let words: Box<[AtomicU32]> = (0..WORDS).map(|_| AtomicU32::new(0)).collect();
            words.try_into().expect("there are WORDS words")
        };
        Self { words: zeros(), marks: zeros() }
    }

    pub(crate) fn mark(&self, key: &str) -> Mark {
        let word = word_of(key);
        Mark { word, value: self.marks[word as usize].load(Acquire) }
    }

    pub(crate) fn is_unchanged(&self, mark: Mark) -> bool {
        self.marks[mark.word as usize].load(Acquire) == mark.value
    }

    /// Call this after the change that it announces.
    pub(crate) fn note_change(&self, key: &str) {
        self.marks[word_of(key) as usize].fetch_add(1, SeqCst);
    }

    /// A ticket for whatever is read about the key after this call. Its deadline is yet to be set.
    pub(crate) fn blank_ticket(&self, key: &str) -> Ticket {
        let word = word_of(key);
        Ticket { word, value: self.word(word).load(Acquire), doubt: self.doubt(), deadline: Time(i64::MIN) }
    }

    #[inline]
    pub(crate) fn is_revoked(&self, ticket: &Ticket) -> bool {
        self.word(ticket.word).load(Acquire) != ticket.value
    }

    #[inline]
    pub(crate) fn is_doubted(&self, ticket: &Ticket) -> bool {
        self.doubt() != ticket.doubt
    }

    /// Call this after the change that it announces.
    pub(crate) fn revoke(&self, key: &str) {
        self.word(word_of(key)).fetch_add(1, SeqCst);
    }

    /// Call this after the change that it announces.
    pub(crate) fn doubt_all(&self) {
        self.words[0].fetch_add(1, SeqCst);
    }

    /// A fork counts as doubt too, with no handler having to find every cache.
    #[inline]
    fn doubt(&self) -> u32 {
        self.words[0].load(Acquire).wrapping_add(forks())
    }

    #[inline]
    fn word(&self, index: u32) -> &AtomicU32 {
        &self.words[index as usize % WORDS]
    }
}

fn word_of(key: &str) -> u32 {
    ((FixedState::default().hash_one(key) % WORDS as u64) as u32).max(1)
}
