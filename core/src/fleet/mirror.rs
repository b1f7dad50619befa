//! Writing to the fleet's ledger, and keeping this process's mirror of it whole.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::scripts::{self, Fields, Text, malformed, words};
use super::{Fleet, RedisResult, Target};
use crate::validity::Tags;
use crate::validity::{EXACT_RECORDS, Scope, Update};

/// Loading in chunks keeps each script to a few milliseconds.
const RECORDS_PER_LOAD: usize = 4096;

impl Fleet {
    /// `scopes` are some tags, or else `Everything` alone. Unless `direct`, they are queued if not confirmed.
    pub fn invalidate(
        self: &Arc<Self>,
        scopes: Vec<Scope>,
        direct: bool,
    ) -> impl Future<Output = RedisResult<()>> + use<'_> {
        let sent = self.send_invalidation(&scopes, 0);
        async move {
            let count = sent.await;
            if !direct {
                scopes.iter().for_each(|scope| self.track(Target::Scope(*scope), &count, 0));
            }
            count.map(drop)
        }
    }

    /// Loads what the mirror lacks, as of now. It runs on the runtime, since a caller that stopped
    /// polling half-way would hold up all others.
    pub async fn catch_up(self: &Arc<Self>) {
        let _ = self.start_catching_up().await;
    }

    pub fn start_catching_up(self: &Arc<Self>) -> tokio::task::JoinHandle<()> {
        let (fleet, begun) = (self.clone(), self.syncs_begun.load(SeqCst));
        self.services.runtime.spawn(async move {
            let mut synced = fleet.synced.lock().await;
            if *synced <= begun {
                let _ = fleet.load(&mut synced, String::new()).await;
            }
        })
    }

    /// Loads what the mirror lacks. With `beat`, also sends a heartbeat round the bus.
    pub async fn sync(&self, beat: bool) -> RedisResult<()> {
        let mut synced = self.synced.lock().await;
        self.outbox.forget_old();
        self.load(&mut synced, if beat { self.services.clock.now().0.to_string() } else { String::new() }).await
    }

    /// The invalidation's place in Redis's order, once the mirror has it.
    pub(super) fn send_invalidation(
        self: &Arc<Self>,
        scopes: &[Scope],
        original: u64,
    ) -> impl Future<Output = RedisResult<u64>> + use<'_> {
        let tags: Vec<u64> =
            scopes.iter().filter_map(|scope| if let Scope::Tag(tag) = scope { Some(*tag) } else { None }).collect();
        let listed = tags.iter().map(|tag| format!("{tag:x}")).collect::<Vec<_>>().join(" ");
        let request = words([original, EXACT_RECORDS as u64]);
        let sent = self.run(&scripts::INVALIDATE, &[&self.names.ledger, &self.known(), &request, listed.as_bytes()]);
        async move {
            let Some(mut update) = read_update(&mut sent.await?)? else { return Ok(original) };
            update.records = tags.iter().map(|tag| (*tag, update.count)).collect();
            if !self.ledger.apply(&update) {
                self.catch_up().await;
            }
            // The tags' own counts run up to the last; a replay must look for the lowest.
            Ok(update.count.saturating_sub(tags.len().saturating_sub(1) as u64))
        }
    }

    async fn load(&self, synced: &mut u64, mut beat: String) -> RedisResult<()> {
        let number = self.syncs_begun.fetch_add(1, SeqCst) + 1;
        let stamp = self.ledger.stamp();
        let mut loaded = Update { epoch: stamp.epoch, since: stamp.count, ..Update::default() };
        loop {
            let cursor = loaded.records.last().map_or(loaded.since, |(_, count)| *count);
            let (request, beat) = (words([loaded.epoch, cursor, RECORDS_PER_LOAD as u64]), std::mem::take(&mut beat));
            let mut reply =
                self.run(&scripts::SYNC, &[&self.names.ledger, &self.known(), &request, beat.as_bytes()]).await?;
            let chunk = read_update(&mut reply)?.ok_or_else(malformed)?;
            let same_ledger = chunk.epoch == loaded.epoch;
            loaded = if same_ledger { Update { since: loaded.since, records: loaded.records, ..chunk } } else { chunk };
            let (mut records, before) = (reply.list()?, loaded.records.len());
            while !records.is_empty() {
                let (tag, count) = (u64::from_str_radix(&records.text()?, 16), records.text()?.parse::<f64>());
                loaded.records.push((tag.unwrap_or(0), count.map_err(|_| malformed())? as u64));
            }
            if loaded.records.len() - before < RECORDS_PER_LOAD {
                self.ledger.load(&loaded);
                *synced = number;
                return Ok(());
            }
        }
    }

    /// What we know of the ledger, by which the script notices that it was lost or went backwards.
    fn known(&self) -> Text {
        let stamp = self.ledger.stamp();
        words([stamp.epoch, stamp.count, self.ledger.last_for(&Tags::None), self.services.random.id()])
    }
}

/// `None` for a replay that was not needed.
fn read_update(reply: &mut Fields) -> RedisResult<Option<Update>> {
    let epoch = reply.number()?;
    if epoch == 0 {
        return Ok(None);
    }
    let (since, count, floor, cleared) = (reply.number()?, reply.number()?, reply.number()?, reply.number()?);
    Ok(Some(Update { epoch, since, count, floor, cleared, records: Vec::new() }))
}
