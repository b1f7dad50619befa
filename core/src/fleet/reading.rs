//! Reads an entry with plain commands, which cost Redis a tenth of a script.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::OptionFuture;
use log::Level;
use smallvec::{SmallVec, smallvec};

use super::control::{Control, PINNED};
use super::format::{Seal, size_to_read};
use super::names::Name;
use super::scripts::{Fields, Text};
use super::{Fleet, RedisResult, is_damage};
use crate::entry::{Entry, Record};
use crate::error::quoted;
use crate::host::move_to_pool_if_large;
use crate::options::{Rules, endless_if_vast};
use crate::store::Command;
use crate::time::Time;
use crate::validity::{Stamp, Validity};

/// The codecs whose entries can be recognised, since every language gives them these names.
const CODECS: [&str; 4] = ["json", "pickle", "msgpack", "bytes"];

pub(crate) enum Stored {
    Absent,
    /// The entry with this id is damaged, or has been invalidated.
    Useless(u64),
    Sound(Entry),
}

/// One request for a key's entry.
pub(super) struct ReadRequest<'a> {
    pub key: &'a str,
    pub name: Name,
    pub variant: u64,
    /// An entry's times count from here, which can only make it older.
    pub asked: Time,
    pub known: Stamp,
}

impl Fleet {
    pub async fn read(self: &Arc<Self>, key: &str, variant: u64) -> RedisResult<Stored> {
        let request = self.read_request(key, variant);
        match self.send(self.plain_read(&request)).await {
            Ok(reply) => self.open(&request, &self.seals, reply).await,
            Err(error) if is_damage(&error) => Ok(Stored::Absent),
            Err(error) => Err(error),
        }
    }

    pub async fn read_control(&self, key: &str) -> RedisResult<Control> {
        let (now, mut fields) = self.send(Command::new(None, &[&self.names.of(key), b"~"])).await?.after_time()?;
        Ok(Control { now, text: fields.bytes().unwrap_or_default() })
    }

    /// Returns true if Redis still has this very entry, with its parts. It does not read the value.
    pub async fn still_has(self: &Arc<Self>, key: &str, variant: u64, entry: &Record) -> bool {
        let is_same = |control: Control| control.entry(self.field(variant)).is_some_and(|line| line.id == entry.id);
        self.read_control(key).await.is_ok_and(is_same)
            && match &entry.parts {
                Some(parts) => {
                    OptionFuture::from(parts.list.get().map(|list| self.load_parts(*list))).await.flatten().is_some()
                }
                None => true,
            }
    }

    /// Asks for the control field, and for each seal's header and value.
    fn plain_read(&self, request: &ReadRequest<'_>) -> Command {
        let mut names: SmallVec<[Text; 2]> = SmallVec::new();
        for seal in &self.seals {
            let mut digits = itoa::Buffer::new();
            let field = digits.format(seal.field(request.variant)).as_bytes();
            for letter in [b"h", b"v"] {
                let mut name = Text::from_slice(letter);
                name.extend_from_slice(field);
                names.push(name);
            }
        }
        let mut words: SmallVec<[&[u8]; 4]> = smallvec![&request.name[..], &b"~"[..]];
        names.iter().for_each(|name| words.push(name));
        Command::new(None, &words)
    }

    pub(super) fn read_request<'a>(&self, key: &'a str, variant: u64) -> ReadRequest<'a> {
        ReadRequest {
            key,
            name: self.names.of(key),
            variant,
            asked: self.services.clock.now(),
            known: self.ledger.stamp(),
        }
    }

    /// `reply` is Redis's time, then a list: the control field, and a header and value for each seal.
    pub(super) async fn open(
        self: &Arc<Self>,
        request: &ReadRequest<'_>,
        seals: &[Seal],
        reply: Fields,
    ) -> RedisResult<Stored> {
        let (now, mut fields) = reply.after_time()?;
        let control = Control { now, text: fields.bytes().unwrap_or_default() };
        for seal in seals {
            let line = control.entry(seal.field(request.variant));
            let (Some(line), Ok(header), Ok(value)) = (line, fields.bytes(), fields.bytes()) else { continue };
            move_to_pool_if_large(size_to_read(&header, &value)).await;
            let Some((header, value)) = seal.read(&request.name, request.variant, &header, value) else {
                self.services.counters.damaged_entries.add(1);
                let message = format!(
                    "the entry of {} in Redis is damaged or wrongly signed; it counts as a miss",
                    quoted(request.key)
                );
                self.services.logs.write(Level::Warn, message);
                return Ok(Stored::Useless(line.id));
            };
            if header.stamp.epoch != request.known.epoch {
                // Either the entry or our mirror is from an earlier ledger.
                self.catch_up().await;
            }
            let mut stamp = Stamp { version: request.known.version, ..header.stamp };
            if line.outlives_ledger() {
                stamp = Box::pin(self.outlive_ledger(stamp)).await?;
            }
            self.look_up(header.tags.hashes(), stamp).await?;
            let expired_at = match self.ledger.check(&header.tags, stamp) {
                Validity::Valid => None,
                Validity::Expired(time) => Some(time),
                Validity::Ended | Validity::Unknown => return Ok(Stored::Useless(line.id)),
            };
            let parts = match header.parts {
                Some(list) => self.load_parts(list).await,
                None => None,
            };
            if header.parts.is_some() && parts.is_none() {
                return Ok(Stored::Useless(line.id));
            }
            let local = |micros: u64| match micros.checked_sub(now) {
                Some(ahead) => request.asked + endless_if_vast(Duration::from_micros(ahead)),
                None => request.asked - Duration::from_micros(now - micros),
            };
            let entry = Record {
                id: line.id,
                value,
                born: local(line.born.min(now)),
                expires: local(line.expires),
                windows: header.windows,
                fetch_time: header.fetch_time,
                tags: header.tags,
                labels: Default::default(),
                stamp,
                parts,
                pinned: line.flags & PINNED != 0,
                direct: line.stays_out_of_memory(now),
                is_expired_softly: line.is_soft,
                refresh_at: None,
            };
            let entry = expired_at.map(|time| entry.expired_at(time)).unwrap_or(entry);
            return Ok(Stored::Sound(entry.into()));
        }
        self.name_mismatch(request.key, request.variant, control.first_field());
        Ok(Stored::Absent)
    }

    /// Warns, once, if a call missed although its key has an entry under another codec or secret.
    ///
    /// The entry's `field` is a hash, so this tries the likely causes. Most other entries are there by design,
    /// for another `version` or other arguments, and get no warning.
    pub(super) fn name_mismatch(&self, key: &str, variant: u64, field: Option<u64>) {
        let Some(field) = field.filter(|_| !self.has_named_mismatch.load(Relaxed)) else { return };
        if self.seals.iter().any(|seal| seal.field(variant) == field) {
            return;
        }
        let unsigned = Seal::new(None);
        let has_field = |codec: &&str| {
            self.seals.iter().chain([&unsigned]).any(|seal| seal.field(Rules::plain_variant(codec)) == field)
        };
        let own = CODECS.into_iter().find(|codec| Rules::plain_variant(codec) == variant);
        let cause = match (own, CODECS.into_iter().find(has_field)) {
            _ if unsigned.field(variant) == field => "without a `secret`, and this cache has one".to_owned(),
            (Some(own), Some(other)) => format!("with the `codec` \"{other}\", and this call has \"{own}\""),
            (Some("json"), None) => "with another `secret`, `codec` or `version`".to_owned(),
            _ => return,
        };
        if !self.has_named_mismatch.swap(true, Relaxed) {
            let message = format!(
                "{} is a miss here, since its entry in Redis was stored {cause}; \
                 to share entries, give every process the same `secret`, `codec` and `version`",
                quoted(key)
            );
            self.services.logs.write(Level::Warn, message);
        }
    }
}
