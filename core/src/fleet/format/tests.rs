use super::*;
use crate::host::Random;
use crate::time::Time;

const NAME: &[u8] = b"herdgate:shop:catalog";

fn entry(value: impl Into<Value>) -> Record {
    Record {
        id: 1,
        value: value.into(),
        born: Time(0),
        expires: Time(1),
        windows: Windows { stale: Duration::from_secs(5), stale_if_error: FOREVER },
        fetch_time: Duration::from_millis(80),
        tags: Tags::parse(&["products", "prices"]).unwrap(),
        stamp: Stamp { epoch: 7, count: 9, version: 0 },
        parts: None,
        pinned: false,
        direct: false,
        ..Record::bare(Value::not_found())
    }
}

fn seals() -> [Seal; 2] {
    [Seal::new(None), Seal::new(Some(b"secret"))]
}

fn noise(length: usize, random: &Random) -> Vec<u8> {
    (0..length).map(|_| random.id() as u8).collect()
}

#[test]
fn entries_come_back_whole() {
    let values: [Value; 6] = [
        "".into(),
        Value::not_found(),
        "-12".into(),
        "text".into(),
        vec![b'a'; 100_000].into(),
        noise(20_000, &Random::new(Some(1))).into(),
    ];
    for (seal, value) in seals().iter().flat_map(|seal| values.iter().map(move |value| (seal, value))) {
        let entry = entry(value.clone());
        let (header, stored) = seal.write(NAME, 3, &entry);
        let (read, value) = seal.read(NAME, 3, &header, stored.into()).unwrap();
        assert_eq!((value, read.windows, read.fetch_time), (entry.value, entry.windows, entry.fetch_time));
        assert_eq!((read.tags, read.stamp), (entry.tags, entry.stamp));
    }
}

#[test]
fn only_large_values_that_shrink_are_compressed() {
    let stored_size = |value: Vec<u8>| Seal::new(None).write(NAME, 3, &entry(value)).1.len();
    assert_eq!(stored_size(vec![0; COMPRESS_FROM - 1]), COMPRESS_FROM - 1);
    assert!(stored_size(vec![0; 100_000]) < 1000);
    assert_eq!(stored_size(noise(20_000, &Random::new(Some(1)))), 20_000);
}

#[test]
fn any_changed_or_missing_byte_is_noticed() {
    for seal in seals() {
        let (header, value) = seal.write(NAME, 3, &entry("a short value"));
        let whole = [&header[..], &value[..]].concat();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            assert_eq!(seal.read(NAME, 3, &changed[..header.len()], changed[header.len()..].into()), None);
        }
        assert!((0..header.len()).all(|end| seal.read(NAME, 3, &header[..end], value.to_vec()).is_none()));
        assert!((0..value.len()).all(|end| seal.read(NAME, 3, &header, value[..end].into()).is_none()));
    }
}

#[test]
fn an_entry_belongs_to_its_key_its_variant_and_its_secret() {
    let [unsigned, signed] = seals();
    let (header, value) = signed.write(NAME, 3, &entry("value"));
    assert_eq!(signed.read(b"herdgate:shop:other", 3, &header, value.to_vec()), None);
    assert_eq!(signed.read(NAME, 4, &header, value.to_vec()), None);
    assert_eq!(Seal::new(Some(b"another")).read(NAME, 3, &header, value.to_vec()), None);
    assert_eq!(signed.read(NAME, 3, &unsigned.write(NAME, 3, &entry("value")).0, value.into()), None);
    assert_ne!(signed.field(3), unsigned.field(3));
}

#[test]
fn a_counter_may_change_but_only_into_another_integer() {
    for seal in seals() {
        let (header, _) = seal.write(NAME, 3, &entry("41"));
        assert_eq!(seal.read(NAME, 3, &header, b"42".into()).unwrap().1, "42".into());
        for other in [&b"\x80\x05K*."[..], b"042", b"+42", b"", b"99999999999999999999", b"-9223372036854775808x"] {
            assert_eq!(seal.read(NAME, 3, &header, other.into()), None);
        }
    }
}

#[test]
fn a_compressed_value_may_not_claim_more_than_the_limit() {
    let over = lz4_flex::block::compress_prepend_size(&[0; 1000]);
    assert_eq!(decompress(&over), Some(vec![0; 1000]));
    for length in [1_000_000, VALUE_BYTES as u32 + 1, u32::MAX] {
        assert_eq!(decompress(&[&length.to_le_bytes(), &over[4..]].concat()), None);
    }
}
