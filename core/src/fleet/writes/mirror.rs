//! Writes to the fleet's ledger, and keeps this process's mirror of it up to date.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::fleet::scripts::{self, Fields, Text, malformed, words};
use crate::fleet::{Fleet, RedisResult, Target};
use crate::limits;
use crate::time::Time;
use crate::validity::{Creation, EXACT_RECORDS, Expiries, LookedUp, Scope, Stamp, Tags, Update};

/// A mirror that lacks this many records loads none, and looks up the tags that it meets instead.
const MOST_RECORDS_LOADED: u64 = 1024;

impl Fleet {
    /// `scopes` are some tags, or else `Everything` alone. Unless `direct`, they are queued if not confirmed,
    /// as hard invalidations.
    pub fn invalidate(
        self: &Arc<Self>,
        scopes: Vec<Scope>,
        is_soft: bool,
        direct: bool,
    ) -> impl Future<Output = RedisResult<()>> + use<'_> {
        let sent = self.send_invalidation(&scopes, is_soft, 0);
        async move {
            let count = sent.await;
            if !direct {
                scopes.iter().for_each(|scope| self.track(Target::Scope(*scope), &count, 0));
            }
            count.map(drop)
        }
    }

    /// Asks Redis about those of the tags that the mirror cannot judge for an entry with this stamp.
    pub async fn look_up(&self, tags: &[u64], stamp: Stamp) -> RedisResult<()> {
        if tags.is_empty() {
            return Ok(());
        }
        let (tags, complete_since) = self.ledger.tags_to_look_up(tags, stamp);
        for tags in tags.chunks(limits::TAGS) {
            let asked = self.services.clock.now();
            let mut reply = self.run(&scripts::LOOK_UP, &[&self.names.ledger, &self.known(), &in_hex(tags)]).await?;
            let (epoch, mut answers) = (reply.number()?, reply.list()?);
            let read = |tag: &u64| Ok((*tag, read_looked_up(answers.list()?, asked)?));
            let records: Vec<_> = tags.iter().map(read).collect::<RedisResult<_>>()?;
            self.ledger.note_looked_up(epoch, complete_since, records.into_iter());
        }
        Ok(())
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
                let _ = fleet.load(&mut synced).await;
            }
        })
    }

    /// Loads what the mirror lacks.
    pub async fn sync(&self) -> RedisResult<()> {
        self.load(&mut *self.synced.lock().await).await
    }

    /// Sends a heartbeat round the bus. Returns the ledger's epoch and count.
    pub async fn send_heartbeat(&self) -> RedisResult<(u64, u64)> {
        let beat = self.services.clock.now().0.to_string();
        let mut reply = self.run(&scripts::HEARTBEAT, &[&self.names.ledger, &self.known(), beat.as_bytes()]).await?;
        Ok((reply.number()?, reply.number()?))
    }

    /// Returns the invalidation's place in Redis's order, once the mirror has it.
    pub(in crate::fleet) fn send_invalidation(
        self: &Arc<Self>,
        scopes: &[Scope],
        is_soft: bool,
        original: u64,
    ) -> impl Future<Output = RedisResult<u64>> + use<'_> {
        let tags: Vec<u64> = scopes.iter().filter_map(Scope::tag).collect();
        let request = words([original, EXACT_RECORDS as u64, is_soft.into()]);
        let sent = self.run(&scripts::INVALIDATE, &[&self.names.ledger, &self.known(), &request, &in_hex(&tags)]);
        async move {
            let Some(mut update) = read_update(&mut sent.await?)? else { return Ok(original) };
            update.records = tags.iter().map(|tag| (*tag, update.count)).collect();
            update.is_soft = is_soft;
            if !self.ledger.apply(&update) {
                self.catch_up().await;
            }
            if tags.is_empty() {
                self.finish_clear(update.cleared).await;
            }
            // The tags' own counts run up to the last; a replay must look for the lowest.
            Ok(update.count.saturating_sub(tags.len().saturating_sub(1) as u64))
        }
    }

    async fn load(&self, synced: &mut u64) -> RedisResult<()> {
        let (number, outages) = (self.syncs_begun.fetch_add(1, SeqCst) + 1, self.outages.count());
        let (known, asked, generation) = (self.ledger.stamp(), self.services.clock.now(), self.bus.generation());
        let request = words([known.epoch, known.count, MOST_RECORDS_LOADED]);
        let mut reply = self.run(&scripts::SYNC, &[&self.names.ledger, &self.known(), &request]).await?;
        let mut update = read_update(&mut reply)?.ok_or_else(malformed)?;
        let (began, age) = (reply.number()?, Duration::from_micros(reply.number()?));
        let creation = match began {
            0 => Creation::default(),
            _ => Creation { count: update.cleared, restart: (began == 2).then(|| asked - age) },
        };
        let mut records = reply.list()?;
        while !records.is_empty() {
            // Other members tell soft records from hard ones. What the bus did not bring counts as hard.
            let (tag, count) = (u64::from_str_radix(&records.text()?, 16), records.number()?);
            update.records.extend(tag.map(|tag| (tag, count)));
        }
        if update.epoch != known.epoch {
            self.outages.note_lost_ledger();
        }
        self.ledger.load(&update, creation, self.outages.is_recent());
        self.outages.note_sync(outages, generation);
        *synced = number;
        Ok(())
    }

    /// Returns what we know of the ledger, by which a script notices that it was lost or went backwards.
    fn known(&self) -> Text {
        let (stamp, cleared) = (self.ledger.stamp(), self.ledger.last_for(&Tags::None));
        words([stamp.epoch, stamp.count, cleared, self.services.random.id(), self.outages.is_recent().into()])
    }
}

fn read_looked_up(mut answer: Fields, asked: Time) -> RedisResult<LookedUp> {
    let last = answer.number()?;
    if answer.is_empty() {
        return Ok(LookedUp { last, expiries: None });
    }
    let (hard, prior, age) = (answer.number()?, answer.number()?, Duration::from_micros(answer.number()?));
    // Redis knows the time of the last one only, so an entry from before the prior one was stale from its start.
    let soft = [(prior, Time(i64::MIN)), (last, asked - age)].into();
    Ok(LookedUp { last, expiries: Some(Box::new(Expiries { hard, soft })) })
}

fn in_hex(tags: &[u64]) -> Vec<u8> {
    tags.iter().map(|tag| format!("{tag:x}")).collect::<Vec<_>>().join(" ").into_bytes()
}

/// Returns `None` for a replay that was not needed.
fn read_update(reply: &mut Fields) -> RedisResult<Option<Update>> {
    let epoch = reply.number()?;
    if epoch == 0 {
        return Ok(None);
    }
    let (since, count, cleared) = (reply.number()?, reply.number()?, reply.number()?);
    Ok(Some(Update { epoch, since, count, cleared, ..Update::default() }))
}
