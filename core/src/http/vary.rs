//! Finds the parts of a request that a response depends on: those in its `Vary`, and those that its handler read.
//!
//! A part is named by a header's name in lower case, by `cookie:` and a cookie's name, by `attribute:` and an
//! attribute's name, or by `*` for all headers.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use log::Level;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::headers::is_token;
use crate::cache::Cache;
use crate::error::{Error, Result, quoted};

/// This goes before the name of a [`Read::Attribute`] when [`RequestHeaders`] is asked for its value.
pub const ATTRIBUTE: &str = "attribute:";
const COOKIE: &str = "cookie:";
/// This goes before each pattern that `*` leaves out. The page holds them, so that every reader compares the same
/// headers.
const EXCEPT: &str = "except:";
const ALL: &str = "*";

/// These differ for every request, and a handler reads them only to pass them on.
const TRACING: &[&str] = &[
    "b3",
    "baggage",
    "cf-ray",
    "newrelic",
    "request-id",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-b3-*",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-*",
    "x-request-id",
    "x-request-start",
];
/// The host is in the key already. The others only choose between a 200 and a 304, which is never stored.
const ACCOUNTED_FOR: &[&str] = &["host", "if-modified-since", "if-none-match"];

/// So many new variants in a row, with no hit on any, suggest a header that differs for every request.
const VARIANTS_BEFORE_WARNING: u32 = 200;
/// Counts new variants since the last hit, by a hash of the names that they vary on.
static VARIANTS_SINCE_HIT: [AtomicU32; 256] = [const { AtomicU32::new(0) }; 256];

/// Gives the value of a request header by its name in lower case; repeated ones joined by `, `.
/// For `*` it gives the names of all the request's headers, in lower case and joined by commas. An
/// integration that notes attributes or tokens is also asked for [`ATTRIBUTE`] and [`TOKEN`](super::TOKEN).
pub type RequestHeaders<'a> = &'a mut dyn FnMut(&str) -> Option<Vec<u8>>;

/// A part of the request that a handler read, whether or not the request had it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// One header, by its name in any case. Reading all cookies is reading `Cookie`.
    Header(String),
    /// One cookie.
    Cookie(String),
    /// The handler went through all headers.
    AllHeaders,
    /// Something that is no header, such as the client's address, or a tenant that a middleware has put on the request.
    Attribute(String),
}

/// The parts that never key one route's responses.
#[derive(Default)]
pub(super) struct VaryRules {
    /// These add to the built-in patterns.
    ignored: Vec<String>,
    has_warned: AtomicBool,
}

impl VaryRules {
    pub fn new(ignore_headers: &[String]) -> Result<Self> {
        let ignored = ignore_headers.iter().map(|given| pattern(given)).collect::<Result<_>>()?;
        Ok(Self { ignored, has_warned: AtomicBool::new(false) })
    }

    /// Returns the names of the parts that key a response, of those that its handler read.
    pub fn names_of(&self, reads: &[Read]) -> Vec<String> {
        let ignored = || TRACING.iter().chain(ACCOUNTED_FOR).copied().chain(self.ignored.iter().map(String::as_str));
        let is_ignored = |name: &str| ignored().any(|pattern| matches(pattern, name));
        let mut names = Vec::new();
        for read in reads {
            match read {
                Read::Header(name) if is_token(name.as_bytes()) && name != ALL => names.push(name.to_lowercase()),
                // No request can have such a header.
                Read::Header(_) => {}
                Read::Cookie(_) if is_ignored("cookie") => {}
                Read::Cookie(name) if is_token(name.as_bytes()) => names.push(format!("{COOKIE}{name}")),
                // Frameworks disagree on how to decode an unusual name.
                Read::Cookie(_) => names.push("cookie".to_owned()),
                Read::Attribute(name) => names.push(format!("{ATTRIBUTE}{name}")),
                Read::AllHeaders => names.extend(ignored().map(|name| format!("{EXCEPT}{name}")).chain([ALL.into()])),
            }
        }
        names.retain(|name| name == ALL || name.starts_with(EXCEPT) || !is_ignored(name));
        names.sort();
        names.dedup();
        names
    }

    /// Warns, once, if the route keeps storing variants that nobody asks for again.
    pub fn count_variant(&self, handler: &str, cache: &Cache, names: &[String]) {
        let variants = variants_since_hit(names).fetch_add(1, Relaxed).saturating_add(1);
        if variants >= VARIANTS_BEFORE_WARNING && !self.has_warned.swap(true, Relaxed) {
            let shown = names.iter().filter(|name| !name.starts_with(EXCEPT));
            let shown: Vec<_> =
                shown.map(|name| if name == ALL { "every header".into() } else { quoted(name) }).collect();
            let message = format!(
                "{} stored {variants} variants in a row without a hit; its handler reads {}. If one of those differs \
                 for every request and does not change the response, list it in the route's option to ignore headers{}",
                quoted(handler),
                shown.join(", "),
                if names.iter().any(|name| name.starts_with(ATTRIBUTE)) { " or attributes" } else { "" },
            );
            cache.log(Level::Warn, message);
        }
    }
}

/// Notes that a stored variant has served another request.
pub(super) fn count_hit(names: &[String]) {
    if !names.is_empty() {
        variants_since_hit(names).store(0, Relaxed);
    }
}

/// Hashes the request's values of these parts, which may be credentials.
pub(super) fn fingerprint(names: &[String], request: RequestHeaders<'_>) -> [u8; 32] {
    if names.is_empty() {
        return [0; 32];
    }
    let value = |name: &String| match name.strip_prefix(COOKIE) {
        Some(cookie) => cookie_pairs(&request("cookie")?, cookie),
        None if name == ALL => Some(all_headers(names, request).to_vec()),
        None if name.starts_with(EXCEPT) => None,
        None => request(name),
    };
    let values: Vec<_> = names.iter().map(value).collect();
    digest(names.iter().zip(&values).flat_map(|(name, value)| [Some(name.as_bytes()), value.as_deref()]))
}

/// Hashes a list of parts. No two lists of parts give the same input, and an absent part differs from an empty one.
pub(super) fn digest<'a>(parts: impl IntoIterator<Item = Option<&'a [u8]>>) -> [u8; 32] {
    let add = |hash: Sha256, part: Option<&[u8]>| {
        hash.chain_update(part.map_or(u64::MAX, |part| part.len() as u64).to_be_bytes())
            .chain_update(part.unwrap_or_default())
    };
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}

/// Returns the header that tells browsers and proxies about a part.
pub(super) fn header_of(name: &str) -> Option<&str> {
    let is_header = !name.starts_with(EXCEPT) && !name.starts_with(ATTRIBUTE);
    if name.starts_with(COOKIE) { Some("cookie") } else { is_header.then_some(name) }
}

/// Returns every pair that mentions the name. Frameworks split, decode and choose among repeated
/// cookies differently, so a pair with an encoded name counts too.
fn cookie_pairs(cookies: &[u8], name: &str) -> Option<Vec<u8>> {
    let may_be_it = |pair: &&[u8]| {
        pair.split(|byte| *byte == b',').any(|part| {
            let own = part.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii();
            own == name.as_bytes() || (!own.is_empty() && (!is_token(own) || own.contains(&b'%')))
        })
    };
    let pairs: Vec<_> = cookies.split(|byte| *byte == b';').filter(may_be_it).map(<[u8]>::trim_ascii).collect();
    (!pairs.is_empty()).then(|| pairs.join(&b';'))
}

fn all_headers(names: &[String], request: RequestHeaders<'_>) -> [u8; 32] {
    let is_excepted = |header| names.iter().filter_map(|name| name.strip_prefix(EXCEPT)).any(|it| matches(it, header));
    let listed = String::from_utf8_lossy(&request(ALL).unwrap_or_default()).into_owned();
    let present = listed.split(',').map(str::trim).filter(|name| is_token(name.as_bytes()) && *name != ALL);
    let mut present: Vec<_> = present.filter(|name| !is_excepted(name)).map(str::to_owned).collect();
    present.sort();
    present.dedup();
    fingerprint(&present, request)
}

fn pattern(given: &str) -> Result<String> {
    let (prefix, name) = match given.trim().split_once(':') {
        Some((kind, cookie)) if kind.eq_ignore_ascii_case("cookie") => (COOKIE, cookie.trim().to_owned()),
        _ => ("", given.trim().to_lowercase()),
    };
    if !is_token(name.as_bytes()) {
        return Err(Error::option(format!(
            "{} is no header to ignore; give one name in each item, such as \"X-Trace\", \"X-Amz-*\" or \"cookie:_ga\"",
            quoted(given)
        )));
    }
    Ok(format!("{prefix}{name}"))
}

/// Whether a name is the pattern, or begins with what comes before the pattern's final `*`.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

fn variants_since_hit(names: &[String]) -> &'static AtomicU32 {
    let hash = names.iter().fold(0, |seed, name| xxh3_64_with_seed(name.as_bytes(), seed));
    &VARIANTS_SINCE_HIT[hash as usize % VARIANTS_SINCE_HIT.len()]
}
