//! One server's queue of commands, which outlasts its connections.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::connection::{Connection, Ending};
use super::interface::StoreError;
use super::pipeline::{Answer, Job, KEYS_PER_CALL, Requests};
use super::url::Address;
use crate::host::{FollowUp, Transport};

/// Takes the jobs that a server has redirected to others.
pub(super) type OnRedirect = Arc<dyn Fn(Vec<(Address, Job)>) + Send + Sync>;

pub(super) struct Queue {
    pub connection: Option<Connection>,
    /// Once this is set, the connection ends when all jobs have been answered.
    pub is_retired: bool,
    /// These have not been sent, so they are known not to have run.
    jobs: VecDeque<Job>,
    on_redirect: OnRedirect,
}

impl Queue {
    pub fn new(on_redirect: OnRedirect) -> Self {
        Self { connection: None, is_retired: false, jobs: VecDeque::new(), on_redirect }
    }

    /// Returns true if the job fills a call, on which Redis can begin while the rest of a large batch is made.
    pub fn push(&mut self, job: Job) -> bool {
        self.jobs.push_back(job);
        self.jobs.len() == KEYS_PER_CALL
    }

    pub fn fail_unsent(&mut self) {
        std::mem::take(&mut self.jobs).into_iter().for_each(|job| job.fail(StoreError::Unreachable));
    }

    /// Stops waiting for the jobs that were sent. Dropping the result tells their callers.
    pub fn abandon_sent(&mut self) -> Vec<Answer> {
        self.connection.as_mut().map(|connection| connection.pipeline.abandon()).unwrap_or_default()
    }

    pub fn is_losing_packets(&mut self) -> bool {
        self.connection.as_mut().is_some_and(|connection| connection.socket().is_losing_packets())
    }

    /// Returns the connection's [progress](Connection::progress), if it awaits replies.
    pub fn progress(&self) -> Option<u64> {
        self.connection.as_ref().filter(|connection| !connection.is_idle()).map(Connection::progress)
    }

    /// Frees the buffers that large values and long queues have grown.
    pub fn shrink(&mut self) {
        self.jobs.shrink_to_fit();
        if let Some(connection) = &mut self.connection {
            connection.shrink();
        }
    }
}

impl Transport for Queue {
    type Ending = Ending;

    fn has_queued(&self) -> bool {
        self.connection.is_some() && !self.jobs.is_empty()
    }

    fn awaits_replies(&self) -> bool {
        self.progress().is_some()
    }

    fn needs_runtime(&self) -> bool {
        self.is_retired || self.connection.as_ref().is_some_and(|it| it.is_full || it.ending.is_some())
    }

    fn send(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.send(&mut self.jobs);
        }
    }

    fn receive(&mut self) -> Option<FollowUp> {
        let connection = self.connection.as_mut()?;
        let Requests { again, elsewhere, has_server_changed } = connection.receive();
        again.into_iter().rev().for_each(|job| self.jobs.push_front(job));
        if has_server_changed {
            connection.ending.get_or_insert(Ending::Changed);
        }
        if elsewhere.is_empty() {
            return None;
        }
        let on_redirect = self.on_redirect.clone();
        Some(Box::new(move || on_redirect(elsewhere)))
    }

    fn lend_socket(&mut self) -> Option<Arc<TcpStream>> {
        self.connection.as_mut()?.socket().lend()
    }

    fn poll_socket(&mut self, context: &mut Context<'_>) -> Poll<Option<Ending>> {
        let Some(connection) = &mut self.connection else { return Poll::Pending };
        let ending = connection.ending.or(self.is_retired.then_some(Ending::Retired));
        if ending == Some(Ending::Closed) || (ending.is_some() && connection.is_idle()) {
            return Poll::Ready(ending);
        }
        let is_full = connection.is_full;
        connection.socket().poll_ready(context, is_full).map(|ready| ready.err().map(|_| Ending::Closed))
    }
}
