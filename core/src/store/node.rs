//! One Redis server: its connection and its circuit breaker.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::interface::{RedisState, StoreError};
use super::pipeline::Job;
use super::queue::{OnRedirect, Queue};
use super::settings::Condition;
use super::url::Address;
use crate::host::{SharedConnection, lock};

pub(super) struct Node {
    pub address: Address,
    pub connection: Arc<SharedConnection<Queue>>,
    /// This changes only under the connection's lock, so that no job is queued behind an open breaker.
    is_breaker_open: AtomicBool,
    condition: Mutex<Condition>,
}

impl Node {
    pub fn new(address: Address, on_redirect: OnRedirect) -> Arc<Self> {
        Arc::new(Self {
            address,
            connection: SharedConnection::new(Queue::new(on_redirect)),
            is_breaker_open: AtomicBool::new(false),
            condition: Mutex::new((RedisState::Connecting, None)),
        })
    }

    pub fn send(&self, job: Job) {
        self.connection.enqueue(|queue| {
            if !self.is_reachable() {
                job.fail(StoreError::Unreachable);
                return false;
            }
            queue.push(job)
        });
    }

    pub fn is_reachable(&self) -> bool {
        !self.is_breaker_open.load(Relaxed)
    }

    pub fn condition(&self) -> Condition {
        lock(&self.condition).clone()
    }

    /// Opens or closes the breaker to suit the condition. Returns the state before.
    pub fn set_condition(&self, condition: Condition) -> RedisState {
        let is_down = condition.0 >= RedisState::Down;
        let (before, _) = std::mem::replace(&mut *lock(&self.condition), condition);
        self.connection.with(|queue| {
            self.is_breaker_open.store(is_down, Relaxed);
            if is_down {
                queue.fail_unsent();
            }
        });
        before
    }
}
