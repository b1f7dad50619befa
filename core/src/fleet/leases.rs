//! Reading entries, and the lease's life: acquire, renew, then commit or release.

use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::scripts::{self, DIRECT, Fields, PINNED, entry_words, malformed, words};
use super::{Answered, Fleet};
use crate::entry::{Entry, Record, Stamp};
use crate::error::quoted;
use crate::host::is_blocking;
use crate::options::endless_if_vast;
use crate::store::{Command, StoreError};
use crate::tags::Tags;
use crate::time::Time;

/// As in the scripts.
pub(crate) const LEASE: Duration = Duration::from_secs(1);

/// A flight's request for the lease, should there be no entry for it.
pub(crate) struct Bid {
    pub token: u64,
    /// False while the flight has no caller or no slot to fetch with.
    pub may_lead: bool,
    pub tags: Tags,
}

#[derive(Debug)]
pub(crate) enum Answer {
    Found(Entry),
    /// `skipped` tells whether the entry that the caller passed over is still there.
    Leased {
        skipped: bool,
    },
    /// Another flight has the lease; it would lapse after this long.
    Wait {
        skipped: bool,
        lapse: Duration,
    },
    /// There is no entry and no lease, and none was asked for.
    Vacant,
    /// There is no entry, and Redis takes no writes.
    Unwritable,
}

/// Why a lease ends without an entry, which tells waiting processes what to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Release {
    /// The longest waiter takes over.
    Abandoned,
    /// The same, and waiters that have a fallback use it.
    Failed,
    /// Every waiting caller fetches for itself.
    Private,
    /// Every waiting process fetches for itself.
    Unstored,
}

impl Fleet {
    /// Returns a sound, valid entry other than `skip`; or else, with a `bid`, goes for the lease.
    /// A caller whose thread only waits for this `is_lone` request may be made to send it itself.
    pub async fn acquire(
        self: &Arc<Self>,
        key: &str,
        variant: u64,
        mut skip: Option<u64>,
        bid: Option<&Bid>,
        is_lone: bool,
    ) -> Answered<Answer> {
        let (name, mut passed_over) = (self.names.of(key), false);
        loop {
            let (known, asked) = (self.ledger.stamp(), self.services.clock.now());
            let mut request =
                format!("{} {} {} ", self.fields(variant), skip.unwrap_or(0), self.ledger.last_for(&Tags::None));
            request += &match bid {
                Some(bid) => format!(
                    "{} {} {} {}",
                    bid.token,
                    u8::from(bid.may_lead),
                    known.count,
                    self.ledger.last_for(&bid.tags)
                ),
                None => "0".to_owned(),
            };
            let (arguments, may_block) = (vec![request.into()], is_lone && is_blocking());
            let mut reply =
                match self.send(Command { script: &scripts::ACQUIRE, key: name.clone(), arguments, may_block }).await {
                    Err(StoreError::Refused(words)) if words.starts_with("no lease") => return Ok(Answer::Unwritable),
                    reply => reply?,
                };
            let answer = reply.number()?;
            if answer != 1 {
                return without_entry(answer, reply, passed_over);
            }
            let (id, entry) = self.open_entry(key, &name, variant, reply, asked, known.version)?;
            if entry.as_ref().is_some_and(|entry| entry.stamp.epoch != known.epoch) {
                // Either the entry or our mirror is from an earlier ledger.
                self.catch_up().await;
            }
            match entry.filter(|entry| self.ledger.is_valid(&entry.tags, entry.stamp)) {
                Some(entry) => return Ok(Answer::Found(entry.into())),
                None if bid.is_none() => return Ok(Answer::Vacant),
                // A sound script never returns what it was told to skip.
                None if skip == Some(id) => return Err(malformed()),
                None => (skip, passed_over) = (Some(id), true),
            }
        }
    }

    /// False once the lease can no longer commit.
    pub async fn renew(&self, key: &str, token: u64) -> Answered<bool> {
        Ok(self.run(&scripts::RENEW, self.names.of(key), vec![words([token])]).await?.signed()? == 1)
    }

    /// Needs no awaiting. If it is lost, the lease lapses.
    pub fn release(&self, key: &str, variant: u64, token: u64, why: Release) -> impl Future<Output = ()> + use<'_> {
        let how = match why {
            Release::Abandoned => "h",
            Release::Failed => "e",
            Release::Private => "p",
            Release::Unstored => "u",
        };
        let released =
            self.run(&scripts::RELEASE, self.names.of(key), vec![words([self.field(variant), token]), how.into()]);
        async { drop(released.await) }
    }

    /// The entry's id is the lease's token. False if the lease was void or taken over.
    pub async fn commit(&self, key: &str, variant: u64, entry: &Record) -> Answered<bool> {
        let name = self.names.of(key);
        let (header, value) = self.seals[0].write(&name, variant, entry);
        let committed =
            self.run(&scripts::COMMIT, name, vec![entry_words(self.field(variant), entry, None), header, value]).await;
        if let Err(StoreError::Refused(_)) = committed {
            drop(self.release(key, variant, entry.id, Release::Unstored));
        }
        Ok(committed?.number()? == 1)
    }

    /// The entry's id, and the entry unless it is damaged. Its times count from when we `asked`,
    /// which can only make it older.
    fn open_entry(
        &self,
        key: &str,
        name: &[u8],
        variant: u64,
        mut reply: Fields,
        asked: Time,
        version: u64,
    ) -> Answered<(u64, Option<Record>)> {
        let (field, id, age, left, flags) =
            (reply.number()?, reply.number()?, reply.number()?, reply.signed()?, reply.number()?);
        let seal = self.seals.iter().find(|seal| seal.field(variant) == field).ok_or_else(malformed)?;
        let Some((header, value)) = seal.read(name, variant, &reply.bytes()?, reply.bytes()?) else {
            self.services.counters.damaged_entries.add(1);
            self.services.logs.write(
                Level::Warn,
                format!("the entry of {} in Redis is damaged or wrongly signed; it counts as a miss", quoted(key)),
            );
            return Ok((id, None));
        };
        let distance = Duration::from_micros(left.unsigned_abs());
        let entry = Record {
            id,
            value,
            born: asked - Duration::from_micros(age),
            expires: if left > 0 { asked + endless_if_vast(distance) } else { asked - distance },
            windows: header.windows,
            fetch_time: header.fetch_time,
            tags: header.tags,
            stamp: Stamp { version, ..header.stamp },
            pinned: flags & PINNED != 0,
            direct: flags & DIRECT != 0,
        };
        Ok((id, Some(entry)))
    }
}

fn without_entry(answer: u64, mut reply: Fields, passed_over: bool) -> Answered<Answer> {
    if answer == 0 {
        return Ok(Answer::Vacant);
    }
    // After a useless entry, what was skipped is no longer the caller's own.
    let skipped = reply.number()? == 1 && !passed_over;
    Ok(match answer {
        2 => Answer::Leased { skipped },
        3 => Answer::Wait { skipped, lapse: Duration::from_micros(reply.number()?).min(LEASE) },
        4 => Answer::Vacant,
        _ => return Err(malformed()),
    })
}
