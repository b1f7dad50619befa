//! A caller that only waits for Redis can as well do the I/O itself. That saves the two thread
//! switches of going through the runtime, which cost as much as a round trip on a fast network.
//!
//! So commands are [`gathered`] while a call runs. Whoever then waits for them, a blocked thread or
//! an event loop, borrows their connection; if nobody does, the runtime carries them.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::WakeQueue;
use super::tasks::run_woken_here;

thread_local! {
    // Without a destructor, so that it can be used in exit handlers too.
    static GATHERING: Cell<Option<ManuallyDrop<Unsent>>> = const { Cell::new(None) };
}

/// A connection that callers can borrow. It takes itself back from one that neglects it.
pub(crate) trait Lendable: Send + Sync {
    /// Sends what is queued, blocks briefly, and reads what has come. False if the thread was not
    /// needed, or nothing came: somebody else reads then.
    fn read_blocking(&self, patience: Duration) -> bool;

    /// Lets the loop read the answers. If it `can_wait`, commands behind others leave together, in its next turn.
    fn lend(self: Arc<Self>, to: &Arc<WakeQueue>, can_wait: bool);

    /// Sends and reads what it can without blocking, if the loop still has the connection.
    fn take_turn(&self, of: &Arc<WakeQueue>);

    /// Leaves what is queued or unanswered to the runtime.
    fn hand_back(&self);
}

/// Connections with commands that somebody has yet to see through. Dropping it leaves that to the runtime.
#[derive(Default)]
pub(crate) struct Unsent(Vec<Arc<dyn Lendable>>);

/// Runs `work`, and returns the connections on which it queued commands.
#[inline]
pub(crate) fn gathered<T>(work: impl FnOnce() -> T) -> (T, Unsent) {
    struct Outer(Option<ManuallyDrop<Unsent>>);
    impl Drop for Outer {
        #[inline]
        fn drop(&mut self) {
            drop(GATHERING.replace(self.0.take()).map(ManuallyDrop::into_inner));
        }
    }
    let _outer = Outer(GATHERING.replace(Some(ManuallyDrop::default())));
    (work(), Unsent::so_far())
}

/// As [`gathered`], for I/O: the tasks that its answers wake run on this thread too.
pub(crate) fn carried<T>(io: impl FnOnce() -> T) -> (T, Unsent) {
    gathered(|| run_woken_here(io))
}

impl Unsent {
    /// Says that a command was queued on the connection.
    pub fn note<C: Lendable + 'static>(connection: &Arc<C>) {
        Self::add(connection, || connection.clone());
    }

    /// Takes what has been gathered on this thread, for the call that will wait for it.
    #[inline]
    pub fn so_far() -> Self {
        let Some(gathering) = GATHERING.take() else { return Self::default() };
        GATHERING.set(Some(ManuallyDrop::default()));
        ManuallyDrop::into_inner(gathering)
    }

    /// Passes the connections to whoever polls the call.
    pub fn pass_on(&mut self) {
        self.0.drain(..).for_each(|connection| Self::add(&connection, || connection.clone()));
    }

    pub fn lend(mut self, to: &Arc<WakeQueue>, can_wait: bool) {
        self.0.drain(..).for_each(|connection| connection.lend(to, can_wait));
    }

    /// Reads answers on this thread until it `is_done`, has none to wait for, or is out of `patience`.
    pub fn read_blocking(mut self, patience: Duration, is_done: impl Fn() -> bool) {
        let began = Instant::now();
        // A thread blocks on one connection only.
        while let [connection] = self.0.as_slice()
            && let Some(patience) = patience.checked_sub(began.elapsed()).filter(|_| !is_done())
        {
            let (has_read, mut more) = carried(|| connection.read_blocking(patience));
            if !has_read {
                return;
            }
            more.0.drain(..).for_each(|connection| self.insert(&connection, || connection.clone()));
        }
    }

    fn add<C: Lendable + ?Sized>(connection: &Arc<C>, share: impl FnOnce() -> Arc<dyn Lendable>) {
        let Some(mut gathering) = GATHERING.take() else { return connection.hand_back() };
        gathering.insert(connection, share);
        GATHERING.set(Some(gathering));
    }

    fn insert<C: ?Sized>(&mut self, connection: &Arc<C>, share: impl FnOnce() -> Arc<dyn Lendable>) {
        if !self.0.iter().any(|known| std::ptr::addr_eq(Arc::as_ptr(known), Arc::as_ptr(connection))) {
            self.0.push(share());
        }
    }
}

impl Drop for Unsent {
    #[inline]
    fn drop(&mut self) {
        self.0.iter().for_each(|connection| connection.hand_back());
    }
}
