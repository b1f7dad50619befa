//! A stored response; docs/stored-format.md has its layout.

use std::time::SystemTime;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_128;

use super::headers;
use super::message::{Response, header};
use super::tokens;
use super::vary::RequestHeaders;
use crate::entry::Entry;

const LENGTH: &str = "content-length";

/// A stored response, decoded. It is immutable, so all callers can share one.
pub struct Page {
    pub(super) entry: Entry,
    pub(super) response: Response,
    pub(super) vary: Vec<String>,
    /// This is a hash of the values that the `vary` headers had in the request that made the page.
    pub(super) fingerprint: [u8; 32],
    /// Whether the page was made for HEAD, by a handler that left out the body.
    pub(super) lacks_body: bool,
    /// The offsets in the body at which each visitor's CSRF token goes.
    pub(super) gaps: Vec<usize>,
    last_modified: Option<SystemTime>,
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
        let gaps = tokens::take_gaps(&mut headers, bytes.len())?;
        let lacks_body = headers::find(&headers, LENGTH).is_some();
        if lacks_body {
            headers.retain(|(name, value)| name != LENGTH || !value.is_empty());
        } else if gaps.is_empty() {
            headers.push(header(LENGTH, bytes.len().to_string()));
        }
        let last_modified = headers::find(&headers, "last-modified").and_then(headers::date);
        let response = Response { status, headers, body: bytes };
        Some(Self { entry: entry.clone(), response, vary, fingerprint, lacks_body, gaps, last_modified })
    }

    /// Returns the response as it was stored.
    pub fn response(&self) -> &Response {
        &self.response
    }

    /// Whether the client has this response already. `If-None-Match` overrides `If-Modified-Since`.
    pub(super) fn is_held_by(&self, request: RequestHeaders<'_>) -> bool {
        if self.response.status != 200 {
            return false;
        }
        if let Some(tags) = request("if-none-match") {
            return headers::find(&self.response.headers, "etag").is_some_and(|etag| headers::lists_etag(&tags, etag));
        }
        let Some(modified) = self.last_modified else { return false };
        request("if-modified-since").and_then(|since| headers::date(&since)).is_some_and(|since| modified <= since)
    }
}

pub(super) fn write(
    response: Response,
    is_head: bool,
    gaps: &[usize],
    vary: &[String],
    fingerprint: &[u8; 32],
) -> Bytes {
    let Response { status, headers: offered, body } = response;
    let mut headers = headers::stored(&offered);
    if !gaps.is_empty() {
        headers.push(tokens::write_gaps(gaps));
    } else if is_head && body.is_empty() {
        // The body that GET would have is unknown. Its length is left empty unless the handler gave it.
        headers.push(header(LENGTH, headers::find(&offered, LENGTH).unwrap_or_default().to_vec()));
    } else if status == 200 && headers::find(&headers, "etag").is_none() {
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
