//! The lease's life: acquire, renew, then commit or release.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::scripts::{self, entry_words, malformed, words};
use super::{Fleet, RedisResult, Stored};
use crate::entry::{Entry, Record};
use crate::host::move_to_pool_if_large;
use crate::store::StoreError;
use crate::validity::Tags;

/// As in the scripts.
pub(crate) const LEASE: Duration = Duration::from_secs(1);
/// After so many hits in a row, a plain read comes first. The next miss pays a round trip for it.
const PLAIN_READS_AFTER: u64 = 4;

/// A flight's request for the lease, should there be no entry for it.
pub(crate) struct LeaseRequest {
    pub token: u64,
    /// False while the flight has no caller or no slot to fetch with.
    pub may_lead: bool,
    pub tags: Tags,
}

#[derive(Debug)]
pub(crate) enum LeaseReply {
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
    /// Returns a sound, valid entry other than `skip`, or else goes for the lease.
    pub async fn acquire(
        self: &Arc<Self>,
        key: &str,
        variant: u64,
        held: Option<u64>,
        lease_request: &LeaseRequest,
    ) -> RedisResult<LeaseReply> {
        let mut skip = held;
        if held.is_none() && self.hits_in_a_row.load(Relaxed) >= PLAIN_READS_AFTER {
            match self.read(key, variant).await? {
                Stored::Sound(entry) => return Ok(LeaseReply::Found(entry)),
                Stored::Useless(id) => skip = Some(id),
                Stored::Absent => {}
            }
        }
        loop {
            let request = self.read_request(key, variant);
            let sent = {
                let (cleared, void_before) =
                    (self.ledger.last_for(&Tags::None), self.ledger.last_for(&lease_request.tags));
                let numbers = [
                    skip.unwrap_or(0),
                    cleared,
                    lease_request.token,
                    lease_request.may_lead.into(),
                    request.known.count,
                    void_before,
                ];
                self.run(&scripts::ACQUIRE, &[&request.name, &self.fields(variant), &words(numbers)])
            };
            let mut reply = match sent.await {
                Err(StoreError::Refused(words)) if words.starts_with("no lease") => return Ok(LeaseReply::Unwritable),
                reply => reply?,
            };
            let (answer, detail) = (reply.number()?, reply.number()?);
            if answer != 1 {
                self.hits_in_a_row.store(0, Relaxed);
                // After a useless entry, what was skipped is no longer the caller's own.
                let skipped = detail == 1 && skip == held;
                return Ok(match answer {
                    2 => LeaseReply::Leased { skipped },
                    3 => LeaseReply::Wait { skipped, lapse: Duration::from_micros(reply.number()?).min(LEASE) },
                    _ => LeaseReply::Vacant,
                });
            }
            let seal = self.seals.get(detail as usize..).and_then(|seals| seals.get(..1)).ok_or_else(malformed)?;
            match self.open(&request, seal, reply).await? {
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

    /// False once the lease can no longer commit.
    pub async fn renew(&self, key: &str, token: u64) -> RedisResult<bool> {
        Ok(self.run(&scripts::RENEW, &[&self.names.of(key), &words([token])]).await?.signed()? == 1)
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
            self.run(&scripts::RELEASE, &[&self.names.of(key), &words([self.field(variant), token]), how.as_bytes()]);
        async { drop(released.await) }
    }

    /// The entry's id is the lease's token. False if the lease was void or taken over.
    pub async fn commit(&self, key: &str, variant: u64, entry: &Record) -> RedisResult<bool> {
        move_to_pool_if_large(entry.value.bytes.len()).await;
        let sent = {
            let name = self.names.of(key);
            let (header, value) = self.seals[0].write(&name, variant, entry);
            self.run(&scripts::COMMIT, &[&name, &entry_words(self.field(variant), entry, None), &header, &value])
        };
        let committed = sent.await;
        if let Err(StoreError::Refused(_)) = committed {
            drop(self.release(key, variant, entry.id, Release::Unstored));
        }
        Ok(committed?.number()? == 1)
    }
}
