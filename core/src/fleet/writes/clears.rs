//! What a `clear` needs besides its record in the ledger.
//!
//! A new ledger begins as if cleared, since any invalidation may have been lost with the old one. But only a
//! real `clear` can end an untagged `direct` entry, such as a session. So the count of the last one has two
//! copies, which a cluster keeps on other shards than the ledger. Without a copy, those entries end too.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;

use crate::fleet::names::Name;
use crate::fleet::requests::LastClear;
use crate::fleet::scripts::{self, Fields};
use crate::fleet::{Fleet, RedisResult};
use crate::host::lock;
use crate::store::{Command, SLOTS, slot_of};
use crate::validity::{Stamp, Tags};

/// A sweep waits this long, so that one serves a series of clears.
const SWEEP_DELAY: Duration = Duration::from_secs(2);
/// A sweep pauses for this long after each thousand names.
const SWEEP_PAUSE: Duration = Duration::from_millis(20);

impl Fleet {
    /// Returns the count of the last real `clear`, and brings its copies up to date.
    pub async fn last_clear(&self) -> RedisResult<u64> {
        let cleared = self.ledger.last_for(&Tags::None);
        let known = *lock(&self.last_clear);
        match known {
            Some(known) if known.cleared == cleared => Ok(known.count),
            _ => self.copy_last_clear().await,
        }
    }

    /// Repairs the copies after a `clear` or an outage, if this process relies on them.
    pub async fn maintain_last_clear(&self) {
        let is_outdated = |known: LastClear| {
            (known.cleared, known.copied_in) != (self.ledger.last_for(&Tags::None), Some(self.bus.generation()))
        };
        if { *lock(&self.last_clear) }.is_some_and(is_outdated) {
            let _ = self.copy_last_clear().await;
        }
    }

    /// Returns a stamp in the current ledger for an untagged `direct` entry, unless a real `clear` has ended it.
    pub(in crate::fleet) async fn outlive_ledger(&self, stamp: Stamp) -> RedisResult<Stamp> {
        let (epoch, last_clear) = (self.ledger.stamp().epoch, self.last_clear().await);
        match self.ledger.creation() {
            Some(creation) if stamp.epoch != epoch && stamp.count >= last_clear? => {
                Ok(Stamp { epoch, count: creation.count, ..stamp })
            }
            _ => Ok(stamp),
        }
    }

    pub(in crate::fleet) async fn finish_clear(self: &Arc<Self>, cleared: u64) {
        let _ = self.copy_last_clear().await;
        if self.sweep_until.swap(cleared, SeqCst) == 0 {
            self.services.runtime.spawn(self.clone().sweep());
        }
    }

    async fn copy_last_clear(&self) -> RedisResult<u64> {
        let (generation, cleared) = (self.bus.generation(), self.ledger.last_for(&Tags::None));
        let mut count = cleared;
        if self.ledger.creation().is_some_and(|creation| creation.count == cleared) {
            let copies = self.raise_copies(0).await;
            let remembered = { *lock(&self.last_clear) }.map_or(0, |known| known.count);
            count = match copies.iter().flatten().copied().max().unwrap_or(0) {
                // A copy that cannot be read now may still save the entries.
                0 => copies.into_iter().collect::<RedisResult<Vec<_>>>().map(|_| cleared)?,
                copied => copied.max(remembered),
            };
        }
        let copied_in = self.raise_copies(count).await.iter().all(Result::is_ok).then_some(generation);
        *lock(&self.last_clear) = Some(LastClear { cleared, count, copied_in });
        Ok(count)
    }

    async fn raise_copies(&self, count: u64) -> Vec<RedisResult<u64>> {
        let raise = async |third: u16| {
            let from = (slot_of(&self.names.ledger) + third * (SLOTS / 3)) % SLOTS;
            let name = self.names.in_slots("cleared", |slot| (slot + SLOTS - from) % SLOTS < SLOTS / 32);
            self.run(&scripts::LAST_CLEAR, &[&name, count.to_string().as_bytes()]).await?.number()
        };
        join_all([raise(1), raise(2)]).await
    }

    /// Removes from Redis what has been cleared. An entry without a `ttl` would otherwise stay until it is evicted.
    async fn sweep(self: Arc<Self>) {
        loop {
            self.services.runtime.sleep(SWEEP_DELAY).await;
            let cleared = self.sweep_until.load(SeqCst);
            for name in self.one_name_per_server() {
                let _ = self.sweep_server(&name, cleared).await;
            }
            if self.sweep_until.compare_exchange(cleared, 0, SeqCst, SeqCst).is_ok() {
                return;
            }
        }
    }

    async fn sweep_server(&self, name: &Name, cleared: u64) -> RedisResult<()> {
        let (mut cursor, pattern, cleared) = (b"0".to_vec(), self.names.pattern(), cleared.to_string());
        loop {
            // A user without the right to scan is no fault, so a refusal is not reported.
            let scan = Command::new(Some(&scripts::SWEEP), &[name, &cursor, pattern.as_bytes()]);
            let mut reply = Fields::of(self.send_quietly(scan).await?)?;
            cursor = reply.bytes()?;
            let mut names = reply.list()?;
            let reclaim = |name: Vec<u8>| self.run(&scripts::RECLAIM, &[&name, cleared.as_bytes()]);
            join_all(std::iter::from_fn(|| names.bytes().ok()).map(reclaim)).await;
            if cursor == b"0" {
                return Ok(());
            }
            self.services.runtime.sleep(SWEEP_PAUSE).await;
        }
    }
}
