//! Runs a cache's callbacks on herdgate's threads, and makes sure that none runs after the cache is freed.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::types::error::or_default;

#[derive(Default)]
pub(crate) struct Jobs {
    state: Mutex<State>,
    job_ended: Condvar,
}

impl Jobs {
    /// Runs `work` once on the core's pool, unless `close` comes first. Dropping `work` runs the
    /// user's destructors. `close` waits for it until `timeout` has passed.
    pub(crate) fn spawn(self: &Arc<Self>, timeout: Duration, work: impl FnMut() + Send + 'static) {
        let job = Job { work: Box::new(work), deadline: Instant::now() + timeout.min(LONGEST_TIMEOUT) };
        let mut state = self.state();
        if state.closed {
            return;
        }
        state.last_id += 1;
        let id = state.last_id;
        state.queued.insert(id, job);
        drop(state);
        let jobs = self.clone();
        herdgate::spawn_blocking(move || jobs.run(id));
    }

    /// Drops the jobs that have not begun, and waits for those on other threads.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        let queued = mem::take(&mut state.queued);
        drop(state);
        drop(queued);

        // A job may itself hold the last handle of its cache.
        let this_thread = thread::current().id();
        let mut state = self.state();
        loop {
            let others = state.running.iter().filter(|job| *job.0 != this_thread);
            let latest = others.map(|(_, deadline)| *deadline).max();
            let Some(left) = latest.and_then(|at| at.checked_duration_since(Instant::now())) else {
                break;
            };
            let waited = self.job_ended.wait_timeout(state, left);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.running.retain(|thread, _| *thread == this_thread);
    }

    fn run(&self, id: u64) {
        let this_thread = thread::current().id();
        let mut state = self.state();
        let Some(mut job) = state.queued.remove(&id) else {
            return;
        };
        state.running.insert(this_thread, job.deadline);
        drop(state);

        or_default(&mut job.work);

        match self.state().running.get_mut(&this_thread) {
            Some(deadline) => *deadline = Instant::now() + DESTRUCTOR_TIMEOUT,
            // `close` gave up on this job and has returned, so it is too late for a destructor.
            None => return mem::forget(job),
        }
        drop(job);
        self.state().running.remove(&this_thread);
        self.job_ended.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps the sum with the clock from overflowing.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const DESTRUCTOR_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct State {
    closed: bool,
    last_id: u64,
    queued: HashMap<u64, Job>,
    /// `close` waits for the job on each thread until this deadline.
    running: HashMap<ThreadId, Instant>,
}

struct Job {
    work: Box<dyn FnMut() + Send>,
    deadline: Instant,
}
