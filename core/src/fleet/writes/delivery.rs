//! Delivers queued invalidations to Redis.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, TryFutureExt};
use log::Level;
use tokio::time::Instant;

use super::keys::Removal;
use super::outbox::CAPACITY;
use crate::fleet::{Fleet, RedisResult, Target};

const SENT_AT_ONCE: usize = 512;
const RETRY: Duration = Duration::from_millis(100);

impl Fleet {
    pub async fn keep_delivering(self: &Arc<Self>) {
        loop {
            self.outbox.filled.notified().await;
            while self.outbox.is_occupied() {
                if !self.deliver(None).await {
                    // Looking through a long queue takes time too.
                    self.services.runtime.sleep(RETRY * (1 + self.outbox.unconfirmed() / 20_000) as u32).await;
                }
            }
        }
    }

    /// Tries once to deliver all that is queued, or all that bears on `keys`. Returns true if any arrived.
    pub async fn deliver(self: &Arc<Self>, keys: Option<&[Arc<str>]>) -> bool {
        if !self.outbox.is_occupied() {
            return false;
        }
        if self.outages.is_recent() && self.store.is_reachable(&self.names.ledger) {
            // Deletes must know whether Redis has come back empty.
            self.catch_up().await;
        }
        let mut targets = self.outbox.targets(keys);
        targets.retain(|target| match target {
            Target::Key(key) => self.is_reachable(key),
            Target::Scope(_) => self.store.is_reachable(&self.names.ledger),
        });
        let mut progressed = false;
        for chunk in targets.chunks(SENT_AT_ONCE) {
            let send = |target| {
                let sent = self.outbox.dispatch(target, |queued| match target {
                    Target::Key(key) => Either::Left(
                        self.send_delete(key, queued.original, queued.fence, Removal::Hard).map_ok(|(time, _)| time),
                    ),
                    Target::Scope(scope) => Either::Right(self.send_invalidation(&[*scope], false, queued.original)),
                });
                Some((target, sent?))
            };
            let sent: Vec<_> = chunk.iter().filter_map(send).collect();
            let mut all_failed = !sent.is_empty();
            for (target, (queued, answer)) in sent {
                let Ok(place) = answer.await else { continue };
                if queued.original == 0 {
                    self.outbox.remember(target.clone(), place);
                }
                self.outbox.confirm(target, queued);
                (progressed, all_failed) = (true, false);
            }
            if all_failed {
                break;
            }
        }
        progressed
    }

    /// Waits until nothing is unconfirmed, or nothing has arrived for `patience`.
    pub async fn flush(self: &Arc<Self>, patience: Duration) -> usize {
        let mut deadline = Instant::now() + patience;
        while self.outbox.unconfirmed() > 0 && Instant::now() < deadline {
            match self.deliver(None).await {
                true => deadline = Instant::now() + patience,
                false => self.services.runtime.sleep(RETRY / 4).await,
            }
        }
        self.outbox.unconfirmed()
    }

    /// Logs the unconfirmed invalidations as lost, and drops them.
    pub fn abandon_queue(&self) {
        let lost = self.outbox.abandon();
        if lost > 0 {
            let message = format!(
                "{lost} invalidation(s) never reached Redis and are lost; other processes may serve old values until those expire"
            );
            self.services.logs.write(Level::Error, message);
        }
    }

    /// Remembers a confirmed invalidation for replay, or queues one that failed.
    pub(in crate::fleet) fn track(&self, target: Target, place: &RedisResult<u64>, fence: u64) {
        match place {
            Ok(place) => self.outbox.remember(target, *place),
            Err(_) => self.queue(target, fence),
        }
    }

    pub(in crate::fleet) fn queue(&self, target: Target, fence: u64) {
        let scope = if let Target::Scope(scope) = target { Some(scope) } else { None };
        if !self.outbox.push(target, fence) {
            let message = format!(
                "more than {CAPACITY} invalidations wait for Redis; they are replaced by one clear of the whole namespace"
            );
            self.services.logs.write(Level::Error, message);
        }
        // This follows the push, so that no read from Redis can begin in between and bring an old value back.
        if let Some(scope) = scope {
            self.ledger.invalidate_locally(&[scope], false);
        }
    }
}
