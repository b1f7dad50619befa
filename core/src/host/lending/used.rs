//! Tracks the connections on which a call has queued commands, until somebody sends them.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::event_loop::{EventLoop, Lendable};
use super::tasks::run_woken_here;
use crate::host::interleaved::thread_local;

thread_local! {
    // This is set inside `track`. It has no destructor, so that it works in exit handlers too.
    static TRACKED: Cell<Option<ManuallyDrop<UsedConnections>>> = const { Cell::new(None) };
}

/// Runs a step of a call, and holds its commands back for the caller that waits for its [`Pending`](super::Pending).
#[inline]
pub(crate) fn with_caller_io<T>(step: impl FnOnce() -> T) -> T {
    track(step).0
}

/// Runs `work`, and returns the connections on which it queued commands.
#[inline]
pub(super) fn track<T>(work: impl FnOnce() -> T) -> (T, UsedConnections) {
    struct RestoreOuter(Option<UsedConnections>);
    impl Drop for RestoreOuter {
        #[inline]
        fn drop(&mut self) {
            replace_tracked(self.0.take());
        }
    }
    let _outer = RestoreOuter(replace_tracked(Some(UsedConnections::default())));
    (work(), UsedConnections::take_tracked())
}

/// Runs `io` and then the tasks that its replies woke. Returns the connections that those tasks used.
pub(super) fn track_io<T>(io: impl FnOnce() -> T) -> (T, UsedConnections) {
    track(|| run_woken_here(io))
}

/// Says that a command was queued on the connection. Outside [`track`], the runtime takes care of it.
pub(super) fn note_use(connection: Arc<dyn Lendable>) {
    let Some(mut tracked) = replace_tracked(None) else { return connection.hand_back() };
    tracked.insert(connection);
    replace_tracked(Some(tracked));
}

#[inline]
fn replace_tracked(new: Option<UsedConnections>) -> Option<UsedConnections> {
    TRACKED.with(|tracked| tracked.replace(new.map(ManuallyDrop::new))).map(ManuallyDrop::into_inner)
}

/// Connections whose commands somebody has yet to send or read replies to. Dropping this leaves that to the runtime.
#[derive(Default)]
pub(super) struct UsedConnections(Vec<Arc<dyn Lendable>>);

impl UsedConnections {
    /// Takes the connections that the enclosing [`track`] has seen so far.
    #[inline]
    pub fn take_tracked() -> Self {
        let Some(tracked) = replace_tracked(None) else { return Self::default() };
        replace_tracked(Some(Self::default()));
        tracked
    }

    /// Passes the connections to whoever polls the call.
    pub fn pass_to_poller(&mut self) {
        self.0.drain(..).for_each(note_use);
    }

    pub fn lend_to_loop(mut self, event_loop: &Arc<EventLoop>, may_batch: bool) {
        self.0.drain(..).for_each(|connection| connection.lend_to_loop(event_loop, may_batch));
    }

    /// Reads replies on this thread until its call `is_done`, none is due, or the time is up.
    pub fn read_blocking(mut self, timeout: Duration, is_done: impl Fn() -> bool) {
        let began = Instant::now();
        // A thread can block on one connection only.
        while let [connection] = self.0.as_slice()
            && let Some(time_left) = timeout.checked_sub(began.elapsed())
            && !is_done()
        {
            let (has_read, mut more) = track_io(|| connection.read_blocking(time_left));
            if !has_read {
                return;
            }
            more.0.drain(..).for_each(|connection| self.insert(connection));
        }
    }

    fn insert(&mut self, connection: Arc<dyn Lendable>) {
        if !self.0.iter().any(|known| Arc::ptr_eq(known, &connection)) {
            self.0.push(connection);
        }
    }
}

impl Drop for UsedConnections {
    #[inline]
    fn drop(&mut self) {
        self.0.iter().for_each(|connection| connection.hand_back());
    }
}
