//! Bounds the commands that wait for Redis. The breaker catches a server that has stopped, but not
//! one that is only slower than callers who do not await their writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MOST_BYTES: usize = 1 << 30;
/// What a command takes besides its words, with the task that waits for it.
const BYTES_PER_COMMAND: usize = 1024;

/// Counts the bytes of all commands that are queued or unanswered.
#[derive(Default)]
pub(super) struct Backlog(Arc<AtomicUsize>);

/// One command's room in the backlog, which is free again when this is dropped.
pub(super) struct Room(Arc<AtomicUsize>, usize);

impl Backlog {
    /// Returns `None` if the command does not fit.
    pub fn reserve(&self, length: usize) -> Option<Room> {
        let room = Room(self.0.clone(), BYTES_PER_COMMAND + length);
        (self.0.fetch_add(room.1, Relaxed) + room.1 <= MOST_BYTES).then_some(room)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::VALUE_BYTES;

    #[test]
    fn a_full_backlog_refuses_commands_until_one_is_answered() {
        let backlog = Backlog::default();
        let mut waiting: Vec<_> = (0..100).filter_map(|_| backlog.reserve(VALUE_BYTES)).collect();
        assert_eq!(waiting.len(), 15);
        assert!(backlog.reserve(100).is_some());
        waiting.pop();
        assert!(backlog.reserve(VALUE_BYTES).is_some());
    }
}
