//! An entry's header and value as Redis holds them; see docs/stored-format.md.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::entry::{Record, Value, Windows};
use crate::limits::VALUE_BYTES;
use crate::time::FOREVER;
use crate::validity::ListId;
use crate::validity::Stamp;
use crate::validity::Tags;

const FORMAT: u8 = 1;
const FOUND: u8 = 1;
const COMPRESSED: u8 = 2;
/// Redis changes a counter's digits in place, so the seal cannot cover them. They build no object.
const COUNTER: u8 = 4;
const ANY_TAG: u8 = 8;
/// The last two tags name the list of the entry's parts. A release that does not know this flag can still read the
/// entry.
const HAS_PARTS: u8 = 16;
/// Smaller values gain too little from compression.
const COMPRESS_FROM: usize = 8192;
/// LZ4 cannot do better, so a larger stated length is damage. It is refused before any allocation.
const BEST_RATIO: usize = 255;

/// What the header says.
#[derive(Debug, PartialEq)]
pub(super) struct Header {
    flags: u8,
    pub fetch_time: Duration,
    pub windows: Windows,
    pub stamp: Stamp,
    pub tags: Tags,
    pub parts: Option<ListId>,
}

impl Header {
    /// Reads a header without checking its seal, and leaves the seal in `bytes`.
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (format, flags) = (bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?);
        let mut number = || bytes.try_get_u64().ok();
        let mut duration =
            || number().map(|micros| if micros == u64::MAX { FOREVER } else { Duration::from_micros(micros) });
        let (fetch_time, windows) = (duration()?, Windows { stale: duration()?, stale_if_error: duration()? });
        let stamp = Stamp { epoch: number()?, count: number()?, version: 0 };
        let count = bytes.try_get_u16().ok()?;
        let mut hashes: Vec<_> = (0..count).map(|_| bytes.try_get_u64().ok()).collect::<Option<_>>()?;
        let parts =
            if flags & HAS_PARTS == 0 { None } else { Some(ListId { version: hashes.pop()?, name: hashes.pop()? }) };
        let tags = if flags & ANY_TAG == 0 { Tags::from_hashes(hashes) } else { Tags::Any };
        (format == FORMAT).then_some(Self { flags, fetch_time, windows, stamp, tags, parts })
    }

    /// Returns the value for the bytes that are stored with this header.
    pub fn unpack(&self, stored: Vec<u8>) -> Option<Vec<u8>> {
        if self.flags & COMPRESSED == 0 { Some(stored) } else { decompress(&stored) }
    }
}

/// Protects entries: against damage with a checksum, or against forgery with a secret's HMAC.
#[derive(Clone)]
pub(super) struct Seal {
    secret: Option<Hmac<Sha256>>,
    fingerprint: u64,
}

impl Seal {
    pub fn new(secret: Option<&[u8]>) -> Self {
        let secret =
            secret.map(|secret| Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length"));
        let fingerprint =
            secret.clone().map_or(0, |mac| xxh3_64(&mac.chain_update(b"herdgate variant").finalize().into_bytes()));
        Self { secret, fingerprint }
    }

    /// Returns the number that names this variant's fields. It is exact as a Lua number.
    pub fn field(&self, variant: u64) -> u64 {
        xxh3_64_with_seed(&variant.to_le_bytes(), self.fingerprint.wrapping_add(FORMAT.into())) >> 12
    }

    /// Returns the header and the stored value.
    pub fn write(&self, name: &[u8], variant: u64, entry: &Record) -> (Vec<u8>, Bytes) {
        let plain = &entry.value.bytes;
        let compressed = (plain.len() >= COMPRESS_FROM).then(|| lz4_flex::block::compress_prepend_size(plain));
        let compressed = compressed.filter(|compressed| compressed.len() <= plain.len() / 8 * 7);
        let list = entry.parts.as_ref().and_then(|parts| parts.list.get());
        let flags = [
            (entry.value.found, FOUND),
            (compressed.is_some(), COMPRESSED),
            (entry.value.as_counter().is_some(), COUNTER),
            (entry.tags == Tags::Any, ANY_TAG),
            (list.is_some(), HAS_PARTS),
        ];
        let flags = flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum();
        let value = compressed.map_or_else(|| plain.clone(), Bytes::from);

        let tags = entry.tags.hashes();
        let mut header = Vec::with_capacity(76 + size_of_val(tags));
        header.put_slice(&[FORMAT, flags]);
        for duration in [entry.fetch_time, entry.windows.stale, entry.windows.stale_if_error] {
            header.put_u64(duration.as_micros().try_into().unwrap_or(u64::MAX));
        }
        header.put_u64(entry.stamp.epoch);
        header.put_u64(entry.stamp.count);
        let list = list.iter().flat_map(|list| [list.name, list.version]);
        header.put_u16((tags.len() + list.clone().count()) as u16);
        tags.iter().copied().chain(list).for_each(|tag| header.put_u64(tag));
        self.close(name, variant, &mut header, &value);
        (header, value)
    }

    /// Appends the seal to a header.
    pub fn close(&self, name: &[u8], variant: u64, header: &mut Vec<u8>, value: &[u8]) {
        let sealed = [name, &variant.to_be_bytes(), header, if header[1] & COUNTER == 0 { value } else { &[] }];
        match self.mac(sealed) {
            Some(mac) => header.put_slice(&mac.finalize().into_bytes()),
            None => header.put_u64(checksum(sealed)),
        }
    }

    /// Returns `None` if the entry is damaged, forged or meant for another key.
    pub fn read(&self, name: &[u8], variant: u64, header: &[u8], value: Vec<u8>) -> Option<(Header, Value)> {
        let mut seal = header;
        let read = Header::read(&mut seal)?;
        let is_counter = read.flags & COUNTER != 0;
        let sealed =
            [name, &variant.to_be_bytes(), &header[..header.len() - seal.len()], if is_counter { &[] } else { &value }];
        match self.mac(sealed) {
            Some(mac) => mac.verify_slice(seal).ok()?,
            None => (seal == checksum(sealed).to_be_bytes()).then_some(())?,
        }
        let value = Value { bytes: read.unpack(value)?.into(), found: read.flags & FOUND != 0 };
        (value.bytes.len() <= VALUE_BYTES && (!is_counter || value.as_counter().is_some())).then_some((read, value))
    }

    fn mac(&self, parts: [&[u8]; 4]) -> Option<Hmac<Sha256>> {
        let add =
            |mac: Hmac<Sha256>, part: &[u8]| mac.chain_update((part.len() as u64).to_be_bytes()).chain_update(part);
        Some(parts.into_iter().fold(self.secret.clone()?, add))
    }
}

/// Returns how many bytes [`Seal::read`] would work through.
pub(super) fn size_to_read(header: &[u8], stored: &[u8]) -> usize {
    let is_compressed = header.get(1).is_some_and(|flags| flags & COMPRESSED != 0);
    let plain = lz4_flex::block::uncompressed_size(stored).ok().filter(|_| is_compressed);
    stored.len().max(plain.map_or(0, |(size, _)| size))
}

fn checksum(parts: [&[u8]; 4]) -> u64 {
    parts.into_iter().fold(0, |seed, part| xxh3_64_with_seed(part, seed))
}

fn decompress(stored: &[u8]) -> Option<Vec<u8>> {
    let (size, block) = lz4_flex::block::uncompressed_size(stored).ok()?;
    (size <= VALUE_BYTES.min(block.len().saturating_mul(BEST_RATIO)))
        .then(|| lz4_flex::block::decompress(block, size).ok())?
}

#[cfg(test)]
mod tests;
