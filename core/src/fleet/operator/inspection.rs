//! Reads all of a key's entries and leases, without their codec or secret.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::{Record, Value};
use crate::fleet::control::{Control, Line};
use crate::fleet::format::{Header, size_to_read};
use crate::fleet::{Fleet, RedisResult};
use crate::observe::Labels;
use crate::options::endless_if_vast;
use crate::store::Command;
use crate::validity::Stamp;

/// What Redis holds for one variant.
pub(crate) struct StoredVariant {
    pub field: u64,
    pub is_leased: bool,
    pub entry: Option<StoredEntry>,
}

pub(crate) struct StoredEntry {
    /// The record has no value and no parts, and its seal has not been checked.
    pub record: Record,
    pub size: usize,
    pub has_ended_part: bool,
}

impl Fleet {
    pub async fn inspect(self: &Arc<Self>, key: &str) -> RedisResult<Vec<StoredVariant>> {
        self.catch_up().await;
        let (control, mut variants) = (self.read_control(key).await?, Vec::new());
        for field in control.fields() {
            let is_leased = control.is_leased(field);
            let entry = self.inspect_entry(key, field).await?;
            variants.extend((is_leased || entry.is_some()).then_some(StoredVariant { field, is_leased, entry }));
        }
        Ok(variants)
    }

    async fn inspect_entry(self: &Arc<Self>, key: &str, field: u64) -> RedisResult<Option<StoredEntry>> {
        let (asked, known) = (self.services.clock.now(), self.ledger.stamp());
        let [header, value, labels] = ["h", "v", "n"].map(|letter| format!("{letter}{field}"));
        let command = [&self.names.of(key)[..], b"~", header.as_bytes(), value.as_bytes(), labels.as_bytes()];
        let (now, mut fields) = self.send(Command::new(None, &command)).await?.after_time()?;
        let control = Control { now, text: fields.bytes().unwrap_or_default() };
        let (Some(line), Ok(header), Ok(value)) = (control.entry(field), fields.bytes(), fields.bytes()) else {
            return Ok(None);
        };
        let size = size_to_read(&header, &value);
        let Some(header) = Header::read(&mut &header[..]) else { return Ok(None) };
        let mut stamp = Stamp { version: known.version, ..header.stamp };
        if line.outlives_ledger() {
            stamp = self.outlive_ledger(stamp).await?;
        }
        self.look_up(header.tags.hashes(), stamp).await?;
        let has_ended_part = match header.parts {
            Some(list) => self.has_ended_part(list).await?,
            None => false,
        };
        let record = Record {
            id: line.id,
            born: asked - Duration::from_micros(now.saturating_sub(line.born)),
            expires: match line.expires.checked_sub(now) {
                Some(ahead) => asked + endless_if_vast(Duration::from_micros(ahead)),
                None => asked - Duration::from_micros(now - line.expires),
            },
            windows: header.windows,
            tags: header.tags,
            stamp,
            is_expired_softly: line.is_soft,
            labels: labels_of(&line, &fields.text().unwrap_or_default()),
            ..Record::bare(Value::not_found())
        };
        Ok(Some(StoredEntry { record, size, has_ended_part }))
    }
}

/// Returns the field `n` of an entry: its id, which tells it from a field that an earlier entry left, and its labels.
pub(in crate::fleet) fn labels_field(entry: &Record) -> String {
    match entry.labels.as_str() {
        "" => String::new(),
        labels => [itoa::Buffer::new().format(entry.id), " ", labels].concat(),
    }
}

fn labels_of(line: &Line, field: &str) -> Labels {
    // Each `expire` adds 1 to the id.
    let is_own = |id: u64| id == line.id || (line.is_soft && line.id.wrapping_sub(id) < 1 << 20);
    let own = field.split_once(' ').filter(|(id, _)| id.parse().is_ok_and(is_own));
    Labels::parse(own.map_or("", |(_, labels)| labels))
}
