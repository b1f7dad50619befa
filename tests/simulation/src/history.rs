//! What happened in a simulation, as its callers and its origin saw it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use herdgate::ErrorKind;
use tokio::time::Instant;

/// A time, and a count that orders the events within one millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Duration, pub u64);

/// The making of a value, whose bytes are its place in `History::values`.
#[derive(Clone, Debug)]
pub struct Making {
    pub process: usize,
    pub key: usize,
    pub began: Moment,
    /// When the fetcher ended or was dropped, or the `set` returned.
    pub ended: Option<Moment>,
    pub how: Made,
    /// The values that its fetcher read from the cache.
    pub built_from: Vec<usize>,
    /// When its fetcher began to query the origin. In a batch, only the first key has this.
    pub queried: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Made {
    Fetching,
    Fetched,
    Failed,
    SetUnconfirmed,
    Set,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Key(usize),
    Tag(usize),
    Everything,
}

#[derive(Clone, Debug)]
pub struct Invalidation {
    pub process: usize,
    pub reach: Reach,
    pub began: Moment,
    pub returned: Option<Moment>,
    /// When Redis had confirmed it, at once or from the queue.
    pub confirmed: Option<Moment>,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub process: usize,
    pub key: usize,
    pub began: Moment,
    pub ended: Option<Moment>,
    /// `None` for a miss or a cancelled call.
    pub outcome: Option<Result<usize, ErrorKind>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The bus loses messages, silently or with its connection.
    DeafBus,
    /// The process's traffic is held, or lost.
    CutOff,
    Crash,
    /// A replica that lags takes over, or Redis restarts empty.
    Failover,
    Eviction,
    Full,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub fault: Fault,
    /// `None` if it strikes Redis.
    pub process: Option<usize>,
    pub from: Duration,
    pub until: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub values: Vec<Making>,
    pub invalidations: Vec<Invalidation>,
    pub reads: Vec<Read>,
    pub troubles: Vec<Trouble>,
    /// Flights and queued invalidations in live processes, long after the last call and fault.
    pub left_over: u64,
    /// The longest that a command waited for Redis to finish others.
    pub longest_queueing: Duration,
    pub events: u64,
}

/// Writes a history down.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<History>>, Instant);

impl Recorder {
    pub fn new() -> Self {
        Self(Arc::default(), Instant::now())
    }

    pub fn now(&self) -> Moment {
        let mut history = self.history();
        history.events += 1;
        Moment(self.1.elapsed(), history.events)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap()
    }
}

/// Adds an item, and returns its place.
pub fn append<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}

impl History {
    /// One line an event, by when it began.
    pub fn print(&self) {
        let values =
            self.values.iter().enumerate().map(|(number, value)| (value.began, format!("#{number} {value:?}")));
        let mut lines: Vec<_> = values
            .chain(self.invalidations.iter().map(|invalidation| (invalidation.began, format!("{invalidation:?}"))))
            .chain(self.reads.iter().map(|read| (read.began, format!("{read:?}"))))
            .chain(self.troubles.iter().map(|trouble| (Moment(trouble.from, 0), format!("{trouble:?}"))))
            .collect();
        lines.sort();
        lines.iter().for_each(|(_, line)| println!("{line}"));
    }
}
