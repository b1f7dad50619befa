//! Reads what headers say about sharing a response. Wherever one is unclear, the answer is no.

use std::time::{Duration, SystemTime};

use super::message::Header;

/// This header holds the offsets of a page's gaps. It is never sent.
pub(super) const GAPS: &str = "herdgate-gaps";

/// These belong to one connection or one moment, or are ours to write.
const NOT_STORED: [&str; 14] = [
    "age",
    "cache-status",
    "connection",
    "content-length",
    "date",
    GAPS,
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const IN_NOT_MODIFIED: [&str; 5] = ["cache-control", "content-location", "etag", "expires", "vary"];

pub(super) fn allow_sharing(headers: &[Header]) -> bool {
    let forbids = |(name, argument): (&[u8], &[u8])| {
        is_one_of(name, &["private", "no-store", "no-cache"])
            || (is_one_of(name, &["max-age", "s-maxage"]) && seconds(argument).is_zero())
    };
    headers.iter().all(|(name, value)| is_well_formed(name, value) && !is_one_of(name, &["set-cookie", "set-cookie2"]))
        && !directives(headers).any(forbids)
}

/// Returns how long the response lets a shared cache keep it. `s-maxage` overrides `max-age`.
pub(super) fn max_age(headers: &[Header]) -> Option<Duration> {
    let shortest =
        |wanted| directives(headers).filter(|(name, _)| is_one_of(name, &[wanted])).map(|(_, age)| seconds(age)).min();
    shortest("s-maxage").or_else(|| shortest("max-age"))
}

/// Returns the request headers that the response depends on, sorted and in lower case, or `None` for `Vary: *`.
pub(super) fn vary(headers: &[Header]) -> Option<Vec<String>> {
    // An encoded body depends on this, whether or not the handler says so.
    let implied = find(headers, "content-encoding").map(|_| &b"accept-encoding"[..]);
    let name = |name: &[u8]| (name != b"*" && is_token(name)).then(|| String::from_utf8_lossy(name).to_lowercase());
    let mut names: Vec<_> = items(headers, "vary").chain(implied).map(name).collect::<Option<_>>()?;
    names.sort();
    names.dedup();
    Some(names)
}

/// Whether an `If-None-Match` has the tag, compared weakly.
pub(super) fn lists_etag(list: &[u8], etag: &[u8]) -> bool {
    fn opaque(tag: &[u8]) -> &[u8] {
        tag.trim_ascii().strip_prefix(b"W/").unwrap_or(tag.trim_ascii())
    }
    let mut is_quoted = false;
    let mut tags = list.split(|byte| {
        is_quoted ^= *byte == b'"';
        *byte == b',' && !is_quoted
    });
    list.trim_ascii() == b"*" || tags.any(|tag| opaque(tag) == opaque(etag))
}

/// Reads a date in any of HTTP's three formats.
pub(super) fn date(text: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(std::str::from_utf8(text).ok()?).ok()
}

pub(super) fn for_not_modified(headers: &[Header]) -> Vec<Header> {
    headers.iter().filter(|(name, _)| is_one_of(name, &IN_NOT_MODIFIED)).cloned().collect()
}

/// Whether the response tells other caches that they may share it.
pub(super) fn says_public(headers: &[Header]) -> bool {
    items(headers, "cache-control").any(|directive| is_one_of(directive, &["public"]))
}

/// Leaves out the headers that are never stored, and those that `Connection` names.
pub(super) fn stored(headers: &[Header]) -> Vec<Header> {
    let is_named = |name: &[u8]| items(headers, "connection").any(|named| named.eq_ignore_ascii_case(name));
    headers.iter().filter(|(name, _)| !is_one_of(name, &NOT_STORED) && !is_named(name)).cloned().collect()
}

pub(super) fn find<'a>(headers: &'a [Header], wanted: &str) -> Option<&'a [u8]> {
    headers.iter().find(|(name, _)| is_one_of(name, &[wanted])).map(|(_, value)| &**value)
}

/// A value with a line break would become a header of its own.
fn is_well_formed(name: &[u8], value: &[u8]) -> bool {
    is_token(name) && !value.iter().any(|byte| b"\r\n\0".contains(byte))
}

/// Returns each directive of `Cache-Control`, as its name and its argument.
fn directives(headers: &[Header]) -> impl Iterator<Item = (&[u8], &[u8])> {
    items(headers, "cache-control").map(|directive| {
        let mut parts = directive.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    })
}

/// Reads a directive's argument, quoted or not. Anything but a number counts as zero.
fn seconds(argument: &[u8]) -> Duration {
    let number = String::from_utf8_lossy(argument).trim_matches('"').parse::<f64>().unwrap_or(0.0);
    Duration::from_secs(number as u64)
}

/// Returns the members of a comma-separated list, over all headers of that name.
pub(super) fn items<'a>(headers: &'a [Header], wanted: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let values = headers.iter().filter(move |(name, _)| is_one_of(name, &[wanted]));
    values
        .flat_map(|(_, value)| value.split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

pub(super) fn is_one_of(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other.as_bytes()))
}

pub(super) fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte))
}
