//! Writes to keys without a lease: `set`, `delete`, `add`, `incr` and `touch`.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::Record;
use crate::fleet::format::Header;
use crate::fleet::operator::inspection::labels_field;
use crate::fleet::scripts::{self, Fields, Text, entry_words, malformed, micros, words};
use crate::fleet::{Fleet, RedisResult, Target};
use crate::host::lock;
use crate::store::{Script, StoreError};
use crate::validity::Stamp;
use crate::validity::Tags;

/// The reply with which a script asks whether an entry's tags or parts have been invalidated.
const QUESTION: u64 = 2;
/// A script may ask this often. Each question is about another entry, so more means constant rewriting.
const MOST_QUESTIONS: usize = 64;

#[derive(Debug, PartialEq)]
pub(crate) enum Counted {
    To(i64),
    Missing,
    /// The value is no integer, or would overflow.
    Uncountable,
}

/// How a key's entries are taken away. `delete.lua` has the same numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removal {
    Hard = 0,
    /// The caller has the option `direct`, so nothing is queued.
    Direct = 1,
    /// The entries stay as stale ones. If Redis does not confirm that, a hard delete is queued.
    Soft = 2,
}

impl Fleet {
    /// Unless the entry is `direct`, a write that is not confirmed is queued as an invalidation.
    pub fn set(&self, key: &Arc<str>, variant: u64, entry: &Record) -> impl Future<Output = RedisResult<()>> + use<'_> {
        let (name, serial) = (self.names.of(key), self.outbox.next_serial());
        let sent = self.is_synced(key).then(|| {
            let (header, value) = self.seals[0].write(&name, variant, entry);
            let request = entry_words(self.field(variant), entry, &value, Some(serial));
            let labels = labels_field(entry);
            self.run(&scripts::SET, &[&name, &self.ledger_words(), &request, &header, &value, labels.as_bytes()])
        });
        let (target, direct) = (Target::Key(key.clone()), entry.direct);
        async move {
            let time = match sent {
                Some(sent) => sent.await.and_then(|mut reply| reply.number()),
                None => Err(StoreError::Unreachable),
            };
            if !direct {
                self.track(target, &time, if time == Err(StoreError::Lost) { serial } else { 0 });
            }
            time.map(drop)
        }
    }

    /// Returns whether the key had a fresh entry. Unless `direct`, a delete that is not confirmed is queued.
    pub fn delete(&self, key: &Arc<str>, removal: Removal) -> impl Future<Output = RedisResult<bool>> + use<'_> {
        let (sent, target) = (self.send_delete(key, 0, 0, removal), Target::Key(key.clone()));
        async move {
            let deleted = sent.await;
            if removal != Removal::Direct {
                self.track(target, &deleted.clone().map(|(time, _)| time), 0);
            }
            deleted.map(|(_, existed)| existed)
        }
    }

    /// Deletes the key if Redis can be reached. Nothing is queued, and nobody waits for it.
    pub fn discard(&self, key: &str) {
        drop(self.send_delete(key, 0, 0, Removal::Hard));
    }

    /// Returns false if the key is live.
    pub async fn add(self: &Arc<Self>, key: &str, variant: u64, entry: &Record) -> RedisResult<bool> {
        let (header, value) = self.seals[0].write(&self.names.of(key), variant, entry);
        let request = entry_words(self.field(variant), entry, &value, None);
        Ok(self.run_on_live(&scripts::ADD, key, &request, &[&header, &value]).await?.0 == 1)
    }

    /// `first` is the entry of a counter that holds just the delta; with `create`, a missing key gets it.
    pub async fn incr(self: &Arc<Self>, key: &str, variant: u64, first: &Record, create: bool) -> RedisResult<Counted> {
        let (header, delta) = self.seals[0].write(&self.names.of(key), variant, first);
        let request = entry_words(self.field(variant), first, &delta, None);
        let rest = [if create { &header[..] } else { &[] }, &delta, &self.fields(variant)];
        Ok(match self.run_on_live(&scripts::INCR, key, &request, &rest).await? {
            (0, _) => Counted::Missing,
            (1, mut reply) => Counted::To(reply.text()?.parse().map_err(|_| malformed())?),
            _ => Counted::Uncountable,
        })
    }

    /// Returns false if the key is not live. Unless `direct`, a touch that is not confirmed is queued as an
    /// invalidation.
    pub async fn touch(
        self: &Arc<Self>,
        key: &Arc<str>,
        variant: u64,
        life: Duration,
        direct: bool,
    ) -> RedisResult<bool> {
        let request = words([self.services.random.id(), micros(life), direct.into()]);
        let touched = self.run_on_live(&scripts::TOUCH, key, &request, &[&self.fields(variant)]).await;
        if touched.is_err() && !direct {
            self.queue(Target::Key(key.clone()), 0);
        }
        Ok(touched?.0 == 1)
    }

    /// Returns Redis's time, and whether the key had a fresh entry.
    pub(in crate::fleet) fn send_delete(
        &self,
        key: &str,
        original: u64,
        fence: u64,
        removal: Removal,
    ) -> impl Future<Output = RedisResult<(u64, bool)>> + use<'_> {
        let request = words([original, fence, removal as u64]);
        let sent = self.run(&scripts::DELETE, &[&self.names.of(key), &self.ledger_words(), &request]);
        async {
            let mut reply = sent.await?;
            Ok((reply.number()?, reply.number()? == 1))
        }
    }

    /// Returns the `ledger` argument of `invalidation.lua`.
    fn ledger_words(&self) -> Text {
        let cleared = self.ledger.last_for(&Tags::None);
        let last_clear = { *lock(&self.last_clear) }.filter(|known| known.cleared == cleared);
        let may_have_restarted = self.outages.is_recent() || self.restart().is_some();
        words([cleared, last_clear.map_or(cleared, |known| known.count), may_have_restarted.into()])
    }

    /// Runs a script that must know which entries are live. In a cluster it cannot read the ledger,
    /// which is in another slot, so it asks us.
    async fn run_on_live(
        self: &Arc<Self>,
        script: &'static Script,
        key: &str,
        request: &[u8],
        rest: &[&[u8]],
    ) -> RedisResult<(u64, Fields)> {
        let mut verdicts = String::new();
        for _ in 0..MOST_QUESTIONS {
            if !self.is_synced(key) {
                return Err(StoreError::Unreachable);
            }
            let mut reply = self
                .run(
                    script,
                    &[&[&self.names.of(key), &self.ledger_words()[..], request, verdicts.as_bytes()], rest].concat(),
                )
                .await?;
            let answer = reply.number()?;
            if answer != QUESTION {
                return Ok((answer, reply));
            }
            let (since, header) = (reply.number()?, Header::read(&mut reply.bytes()?.as_slice()));
            let version = self.ledger.version();
            if header.as_ref().is_some_and(|header| header.stamp.epoch != self.ledger.stamp().epoch) {
                self.catch_up().await;
            }
            if let Some(header) = &header {
                self.look_up(header.tags.hashes(), header.stamp).await?;
            }
            let is_live = match header.filter(|it| self.ledger.is_valid(&it.tags, Stamp { version, ..it.stamp })) {
                Some(Header { parts: Some(list), .. }) => self.load_parts(list).await.is_some(),
                valid => valid.is_some(),
            };
            verdicts += &format!("{}{since},", if is_live { '+' } else { '-' });
        }
        Err(StoreError::Refused("the key changed too often to be checked".to_owned()))
    }
}
