use tokio::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};

/// Keeps a process's writes in the order of their calls, and knows which are under way.
#[derive(Default)]
pub(crate) struct WriteOrder {
    /// A write holds this until its command is queued.
    turn: Mutex<()>,
    /// A write holds this for reading until it has taken effect in the process.
    under_way: RwLock<()>,
}

impl WriteOrder {
    /// Waits for a write's turn. Returns the guards of `under_way` and of `turn`.
    pub async fn begin(&self) -> (RwLockReadGuard<'_, ()>, MutexGuard<'_, ()>) {
        let turn = self.turn.lock().await;
        (self.under_way.read().await, turn)
    }

    /// Waits for the writes that began before this call.
    pub async fn wait_for_all(&self) {
        drop((self.turn.lock().await, self.under_way.write().await));
    }
}
