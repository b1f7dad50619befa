//! A result that an invalidation has overtaken cannot be stored, but it still answers the calls that began
//! before that invalidation. Its fetch leaves it in Redis briefly, for the waiters in other processes.

use std::time::Duration;

use super::Fleet;
use super::bus::message::Overtaken;
use super::leases::Release;
use super::scripts::{self, Fields, words};
use crate::entry::{Entry, Record};
use crate::store::Command;

const KEPT: Duration = Duration::from_secs(2);

impl Fleet {
    /// Returns the time up to which the key was not invalidated, if others wait. Otherwise this ends the lease.
    pub fn offer(&self, key: &str, variant: u64, token: u64) -> impl Future<Output = Option<u64>> + use<> {
        let request = words([self.field(variant), token]);
        let sent = self.send_quietly(Command::new(Some(&scripts::OFFER), &[&self.names.of(key), &request]));
        async { sent.await.and_then(|reply| Fields::of(reply)?.number()).ok().filter(|until| *until > 0) }
    }

    /// Leaves the result for the waiters, and ends its lease.
    pub async fn share_overtaken(&self, key: &str, variant: u64, entry: &Record, result: Overtaken) {
        self.extend_for_value(key, result.token, entry);
        let (name, sealed_as) = (self.names.of_own("overtaken", result.token), self.sealed_name(key, result.token));
        let why = match self.write_sealed(&name, &sealed_as, variant, entry, KEPT).await {
            Ok(()) => Release::Overtaken(result),
            Err(_) => Release::Abandoned,
        };
        self.release(key, variant, result.token, why).await;
    }

    pub async fn read_overtaken(&self, key: &str, variant: u64, token: u64) -> Option<Entry> {
        let name = self.names.of_own("overtaken", token);
        let (header, value) = self.read_sealed(&name, &self.sealed_name(key, token), variant).await?;
        let now = self.services.clock.now();
        Some(
            Record {
                id: token,
                born: now,
                expires: now,
                tags: header.tags,
                stamp: header.stamp,
                ..Record::bare(value)
            }
            .into(),
        )
    }

    /// The seal covers the key too, so that no message can give its waiters another key's result.
    fn sealed_name(&self, key: &str, token: u64) -> Vec<u8> {
        self.names.of_own("overtaken", format_args!("{token}:{key}")).to_vec()
    }
}
