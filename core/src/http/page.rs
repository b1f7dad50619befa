//! A stored response; docs/stored-format.md has its layout.

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_128;

use super::headers;
use super::message::{Response, header};
use crate::entry::Entry;

/// A stored response, decoded. It is immutable, so all callers can share one.
pub struct Page {
    pub(super) entry: Entry,
    pub(super) response: Response,
    pub(super) vary: Vec<String>,
    /// This is a hash of the values that the `vary` headers had in the request that made the page.
    pub(super) fingerprint: [u8; 32],
}

impl Page {
    /// Returns `None` if the entry is no page: look up again, with it [`rejected`](crate::Request::rejected).
    pub fn open(entry: &Entry) -> Option<Self> {
        let mut bytes = entry.0.value.bytes.clone();
        let (status, mut fingerprint) = (bytes.try_get_u16().ok()?, [0; 32]);
        bytes.try_copy_to_slice(&mut fingerprint).ok()?;
        let vary = read_list(&mut bytes, |bytes| String::from_utf8(read_text(bytes)?.into()).ok())?;
        let mut headers = read_list(&mut bytes, |bytes| Some((read_text(bytes)?, read_text(bytes)?)))?;
        // Redis is not trusted to have only what `offer` allowed.
        if !matches!(status, 200 | 404 | 410) || !headers::allow_sharing(&headers) {
            return None;
        }
        headers.push(header("content-length", bytes.len().to_string()));
        Some(Self { entry: entry.clone(), response: Response { status, headers, body: bytes }, vary, fingerprint })
    }

    /// Returns the response as it was stored.
    pub fn response(&self) -> &Response {
        &self.response
    }

    pub(super) fn etag(&self) -> Option<&[u8]> {
        headers::find(&self.response.headers, "etag")
    }
}

pub(super) fn write(response: Response, vary: &[String], fingerprint: &[u8; 32]) -> Bytes {
    let Response { status, mut headers, body } = response;
    headers.retain(|(name, _)| headers::is_stored(name));
    if status == 200 && headers::find(&headers, "etag").is_none() {
        headers.push(header("etag", format!("\"{:032x}\"", xxh3_128(&body))));
    }
    let mut bytes = Vec::with_capacity(body.len() + 512);
    bytes.put_u16(status);
    bytes.put_slice(fingerprint);
    bytes.put_u32(vary.len() as u32);
    vary.iter().for_each(|name| write_text(&mut bytes, name.as_bytes()));
    bytes.put_u32(headers.len() as u32);
    for (name, value) in &headers {
        write_text(&mut bytes, &name.to_ascii_lowercase());
        write_text(&mut bytes, value);
    }
    bytes.put_slice(&body);
    bytes.into()
}

fn write_text(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.put_u32(text.len() as u32);
    bytes.put_slice(text);
}

fn read_text(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u32().ok()? as usize;
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn read_list<T>(bytes: &mut Bytes, read: impl Fn(&mut Bytes) -> Option<T>) -> Option<Vec<T>> {
    (0..bytes.try_get_u32().ok()?).map(|_| read(bytes)).collect()
}
