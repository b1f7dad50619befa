use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;
use tokio::time::Instant;

use super::id::FlightId;
use super::slots::Slots;
use crate::entry::Entry;
use crate::error::Error;
use crate::host::interleaved::{Mutex, lock};
use crate::validity::{KeyVersion, Stamp};

/// What a flight tells a caller about one key.
pub(crate) enum Notice {
    /// The caller now waits for somebody else's fetch.
    Blocked,
    /// A fetch failed, but the flight goes on. A caller that has a fallback may use it.
    LeaderFailed,
    /// The caller is to fetch. It must take up the lead or `discard` the notice, or the flight would hang.
    Lead(Box<Election>),
    /// Redis has this entry, which the caller must judge by its own options. The number is the key's version, which
    /// tells whether it is still current later.
    Found(Entry, Option<KeyVersion>),
    /// Another caller fetched this.
    Fetched(Entry),
    /// Another process fetched this, and the caller came before the invalidation that overtook it. The flag tells
    /// whether it was built from other entries.
    Overtaken(Entry, bool),
    /// The caller's own fetcher returned this.
    Own(Entry),
    Failed(Error),
    /// The flight's result was private: the caller must fetch for itself.
    Private,
    /// The flight has ended with nothing for this caller.
    LookAgain,
}

/// What a flight hands the caller that it has elected to fetch.
pub(crate) struct Election {
    pub id: FlightId,
    pub leader: Recipient,
    pub slots: Slots,
    /// The entry that the fetch replaces.
    pub previous: Option<Entry>,
    pub deadline: Instant,
    /// The ledger's stamp and the bus's generation when the fetch began.
    pub stamp: Stamp,
    pub generation: u64,
    /// A time on Redis's clock such that this process had heard of every earlier invalidation before the fetch began.
    pub heard_until: Option<u64>,
}

/// Where the notices for all of one call's keys arrive.
#[derive(Default)]
pub(crate) struct Mailbox {
    contents: Mutex<Contents>,
    /// The call is running its fetcher for other keys, and reads nothing meanwhile.
    busy: AtomicBool,
}

/// Each notice comes with the index of its key.
type Notices = SmallVec<[(usize, Notice); 1]>;

#[derive(Default)]
struct Contents {
    notices: Notices,
    waker: Option<Waker>,
    closed: bool,
}

impl Mailbox {
    pub fn take(&self) -> Notices {
        self.busy.store(false, Relaxed);
        std::mem::take(&mut lock(&self.contents).notices)
    }

    /// Until the next `take`, no flight elects this call: its lease would lie idle.
    pub fn set_busy(&self) {
        self.busy.store(true, Relaxed);
    }

    pub fn poll_filled(&self, context: &Context<'_>) -> Poll<()> {
        let mut contents = lock(&self.contents);
        if !contents.notices.is_empty() {
            return Poll::Ready(());
        }
        contents.waker = Some(context.waker().clone());
        Poll::Pending
    }

    /// Returns what was never read, to be dropped outside any lock.
    pub fn close(&self) -> Notices {
        let mut contents = lock(&self.contents);
        (contents.closed, contents.waker) = (true, None);
        std::mem::take(&mut contents.notices)
    }
}

/// One key of one call.
#[derive(Clone)]
pub(crate) struct Recipient {
    pub mailbox: Arc<Mailbox>,
    pub index: usize,
}

impl Recipient {
    pub fn is_busy(&self) -> bool {
        self.mailbox.busy.load(Relaxed)
    }

    /// Returns false if the call has ended. A call leaves its flights before it closes its mailbox, so this
    /// never drops a leadership.
    pub fn post(&self, notice: Notice) -> bool {
        let mut contents = lock(&self.mailbox.contents);
        if contents.closed {
            return false;
        }
        contents.notices.push((self.index, notice));
        let waker = contents.waker.take();
        drop(contents);
        if let Some(waker) = waker {
            waker.wake();
        }
        true
    }
}
