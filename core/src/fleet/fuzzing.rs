//! What the fuzzer in tests/fuzz runs on the parsers of bytes from Redis.

use super::Message;
use super::control::Line;
use super::format::{Header, Seal};
use super::names::Names;
use crate::limits::VALUE_BYTES;

/// A control field, a header and a value, split at the first two bytes of 255.
pub fn stored_entry(data: &[u8]) {
    let mut parts = data.splitn(3, |byte| *byte == 255);
    let [control, header, value] = [(); 3].map(|()| parts.next().unwrap_or_default());
    assert!(Line::find(control, 1).is_none_or(|line| line.id < 1 << 53));
    assert!(Seal::new(Some(b"secret")).read(b"name", 1, header, value.into()).is_none());

    // A checksum keeps nobody out, so what lies behind it must take any bytes too.
    let mut rest = header;
    if Header::read(&mut rest).is_some() {
        let (seal, mut sealed) = (Seal::new(None), header[..header.len() - rest.len()].to_vec());
        seal.close(b"name", 1, &mut sealed, value);
        assert!(seal.read(b"name", 1, &sealed, value.into()).is_none_or(|(_, value)| value.bytes.len() <= VALUE_BYTES));
    }
}

/// A message on the bus.
pub fn bus_message(data: &[u8]) {
    let names = Names::new("n", 0);
    if let Some(Message::Invalidated(key) | Message::Lease { key, .. }) = Message::parse(data, &names, 1) {
        assert_eq!(names.key_in(std::str::from_utf8(&names.of(&key)).unwrap()), Some(key));
    }
}
