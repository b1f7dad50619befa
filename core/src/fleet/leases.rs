//! The lease's life: acquire, renew, then commit or release.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::bus::message::{Failure, Overtaken};
use super::operator::inspection::labels_field;
use super::scripts::{self, Fields, entry_words, malformed, micros, words};
use super::{Fleet, RedisResult, Stored};
use crate::entry::{Entry, Record};
use crate::host::move_to_pool_if_large;
use crate::store::StoreError;
use crate::validity::Tags;

/// A lease or a slot lapses after this long, unless it is renewed. The scripts have the same constant.
pub(crate) const LEASE: Duration = Duration::from_secs(1);
pub(crate) const RENEWAL_INTERVAL: Duration = LEASE.checked_div(3).unwrap();
/// No renewal gets through while a value is on its way, so the lease is first extended by a second for so many bytes.
const BYTES_PER_SECOND: usize = 4 << 20;
/// A waiter caps the lapse that Redis names at this, since Redis is not trusted.
pub(crate) const LONGEST_LEASE: Duration = Duration::from_secs(20);
/// Only a lease whose fetch has not begun has a later stamp than this.
const LATEST_STAMP: u64 = 8_999_999_999_999_999;
/// After so many hits in a row, a plain read comes first. The next miss pays a round trip for it.
const PLAIN_READS_AFTER: u64 = 4;

/// A flight's request for the key's entry, or else for the lease.
pub(crate) struct LeaseRequest {
    pub token: u64,
    /// The id of an entry that is of no use to the callers.
    pub skip: Option<u64>,
    /// The id of an entry that is known to have ended. Reading it would cost a round trip.
    pub ended: Option<u64>,
    pub readiness: Readiness,
    pub tags: Tags,
    /// A time on Redis's clock by which all the callers had begun. They wait for a fetch that was voided later.
    pub asked_at: Option<u64>,
    /// No fetch starts while this many of the key's are past their `timeout`.
    pub most_late: u64,
    /// A caller refreshes the key, so a fetch that is under way is not to be stored.
    pub voids_lease: bool,
    pub expected: Expected,
}

/// What the bus has just said of the entry.
#[derive(Clone, Copy, Default)]
pub(crate) enum Expected {
    #[default]
    Unknown,
    /// It has been stored, so a plain read comes first.
    Entry,
    /// It has been stored, but is so large that each reader must ask for its turn.
    PacedEntry,
}

/// How ready a flight is to fetch. `acquire.lua` has the same numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readiness {
    /// It has no caller to fetch with, or no `max_fetches` slot.
    CannotFetch = 0,
    /// It will queue for a slot of `fleet_max_fetches`, and ask again before it fetches.
    NeedsSlot = 1,
    /// No limit applies to it.
    Ready = 2,
    HasSlot = 3,
}

#[derive(Debug)]
pub(crate) enum LeaseReply {
    Found(Entry),
    Leased {
        /// Whether the entry that the callers passed over is still there.
        skipped: bool,
        /// Redis's time.
        now: u64,
        has_waiters: bool,
    },
    /// Another flight has the lease, which would lapse after `lapse`.
    Wait {
        skipped: bool,
        now: u64,
        lapse: Duration,
        /// Whether Redis lists the flight by its token.
        is_listed: bool,
        /// The token of a void lease whose result will still answer the callers, or 0.
        awaited: u64,
    },
    /// There is no entry and no lease, and none was asked for.
    Vacant,
    /// There is no entry, and Redis takes no writes.
    Unwritable,
}

/// Why a lease ends without an entry, which tells waiting processes what to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Release<'a> {
    /// The longest waiter takes over.
    Abandoned,
    Failed(&'a Failure),
    /// The fetch is past its `timeout`. The longest waiter takes over, but the lease may still commit.
    Late(&'a Failure),
    Overtaken(Overtaken),
    Private,
    Unstored,
}

pub(crate) enum Commit {
    Stored,
    /// The lease was void or taken over. If others wait, it has yet to be released, and the result answers
    /// the calls that began before this time.
    Refused {
        until: Option<u64>,
    },
}

impl Fleet {
    /// Returns a sound, valid entry, or else goes for the lease.
    pub async fn acquire(self: &Arc<Self>, key: &str, variant: u64, request: &LeaseRequest) -> RedisResult<LeaseReply> {
        const FOUND: u64 = 1;
        const FOUND_LARGE: u64 = 5;
        let mut skip = request.skip.or(request.ended);
        let reads_first = match request.expected {
            Expected::Unknown => skip.is_none() && self.hits_in_a_row.load(Relaxed) >= PLAIN_READS_AFTER,
            Expected::Entry => true,
            Expected::PacedEntry => false,
        };
        if reads_first {
            match self.read(key, variant).await? {
                Stored::Sound(entry) if Some(entry.id()) != skip => return Ok(LeaseReply::Found(entry)),
                Stored::Useless(id) => skip = Some(id),
                Stored::Sound(_) | Stored::Absent => {}
            }
        }
        loop {
            let read = self.read_request(key, variant);
            let numbers = [
                skip.unwrap_or(0),
                self.ledger.last_for(&Tags::None),
                request.token,
                request.readiness as u64,
                read.known.count,
                if request.voids_lease { LATEST_STAMP } else { self.ledger.last_for(&request.tags) },
                request.asked_at.unwrap_or(0),
                request.most_late,
            ];
            let mut reply = match self
                .run(&scripts::ACQUIRE, &[&read.name, &self.fields(variant), &words(numbers)])
                .await
            {
                Err(StoreError::Refused(words)) if words.starts_with("no lease") => return Ok(LeaseReply::Unwritable),
                reply => reply?,
            };
            let stored = match (reply.number()?, reply.number()?) {
                (FOUND, position) => {
                    let seal = self.seals.get(position as usize).ok_or_else(malformed)?;
                    self.open(&read, std::slice::from_ref(seal), reply).await?
                }
                (FOUND_LARGE, id) => {
                    let until_turn = Duration::from_micros(reply.number()?).min(LONGEST_LEASE);
                    if !until_turn.is_zero() {
                        self.services.runtime.sleep(until_turn).await;
                    }
                    match self.read(key, variant).await? {
                        Stored::Absent => Stored::Useless(id),
                        stored => stored,
                    }
                }
                (answer, skipped) => {
                    self.hits_in_a_row.store(0, Relaxed);
                    // After a useless entry, what was skipped is no longer the caller's own.
                    let answer = lease_reply(answer, skipped == 1 && skip == request.skip, &mut reply);
                    self.name_mismatch(key, variant, reply.number().ok().filter(|field| *field != 0));
                    return answer;
                }
            };
            match stored {
                Stored::Sound(entry) => {
                    self.hits_in_a_row.fetch_add(1, Relaxed);
                    return Ok(LeaseReply::Found(entry));
                }
                Stored::Useless(id) if skip != Some(id) => skip = Some(id),
                // A sound script returns nothing that it was told to skip, and nothing that is not there.
                _ => return Err(malformed()),
            }
        }
    }

    /// Returns false once the lease can no longer commit. A `length` of zero keeps a late lease.
    pub fn renew(&self, key: &str, token: u64, length: Duration) -> impl Future<Output = RedisResult<bool>> + use<'_> {
        let sent = self.run(&scripts::RENEW, &[&self.names.of(key), &words([token, micros(length)])]);
        async { Ok(sent.await?.signed()? == 1) }
    }

    /// This needs no awaiting. If it is lost, the lease lapses.
    pub fn release(&self, key: &str, variant: u64, token: u64, why: Release<'_>) -> impl Future<Output = ()> + use<'_> {
        let (kind, detail) = match why {
            Release::Abandoned => ("", String::new()),
            Release::Failed(failure) | Release::Late(failure) => ("n", failure.detail()),
            Release::Overtaken(result) => ("o", result.detail()),
            Release::Private => ("p", "0".to_owned()),
            Release::Unstored => ("u", "0".to_owned()),
        };
        let request = words([self.field(variant), token, matches!(why, Release::Late(_)).into()]);
        let sent = self.run(&scripts::RELEASE, &[&self.names.of(key), &request, kind.as_bytes(), detail.as_bytes()]);
        async { drop(sent.await) }
    }

    /// Stores an entry whose id is its lease's token. After a refresh, all processes drop their copies.
    pub async fn commit(&self, key: &str, variant: u64, entry: &Record, is_refresh: bool) -> RedisResult<Commit> {
        self.extend_for_value(key, entry.id, entry);
        move_to_pool_if_large(entry.value.bytes.len()).await;
        let sent = {
            let name = self.names.of(key);
            let (header, value) = self.seals[0].write(&name, variant, entry);
            let request = entry_words(self.field(variant), entry, &value, is_refresh.then_some(1));
            self.run(&scripts::COMMIT, &[&name, &request, &header, &value, labels_field(entry).as_bytes()])
        };
        let reply = sent.await;
        if let Err(StoreError::Refused(_)) = reply {
            drop(self.release(key, variant, entry.id, Release::Unstored));
        }
        let mut reply = reply?;
        Ok(match reply.number()? {
            1 => Commit::Stored,
            _ => Commit::Refused { until: Some(reply.number()?).filter(|until| *until > 0) },
        })
    }

    /// Makes the lease last while a large value is signed, compressed and sent.
    pub(super) fn extend_for_value(&self, key: &str, token: u64, entry: &Record) {
        let length = entry.value.bytes.len();
        if length >= BYTES_PER_SECOND / 4 {
            drop(self.renew(key, token, LEASE + Duration::from_secs_f64(length as f64 / BYTES_PER_SECOND as f64)));
        }
    }
}

fn lease_reply(answer: u64, skipped: bool, reply: &mut Fields) -> RedisResult<LeaseReply> {
    let now = reply.number()?;
    Ok(match answer {
        2 => LeaseReply::Leased { skipped, now, has_waiters: reply.number()? == 1 },
        3 => {
            let lapse = Duration::from_micros(reply.number()?).min(LONGEST_LEASE);
            LeaseReply::Wait { skipped, now, lapse, is_listed: reply.number()? == 1, awaited: reply.number()? }
        }
        _ => LeaseReply::Vacant,
    })
}
