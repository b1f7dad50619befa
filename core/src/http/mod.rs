//! The rules for caching HTTP responses, for every framework.
//!
//! An integration makes an ordinary read-through call, without `background`, with the codec [`CODEC`]:
//!
//! 1. [`Exchange::begin`] gives the key, or says that the request bypasses the cache.
//! 2. Its fetcher runs the handler, passes what that read to [`Exchange::note_reads`], does as
//!    [`Exchange::offer`] says with the response, and calls [`Exchange::limit_life`].
//! 3. [`Page::open`] decodes the entry, and [`Exchange::answer`] gives this caller's response, or
//!    sends it round again with another key.
//!
//! A URL's first key holds the response of whoever came first, with its `Vary`. Callers whose
//! headers differ move on to a key that holds their values too, where they share a flight again.

mod headers;
mod page;
mod vary;

use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};

pub use page::Page;
use vary::fingerprint;
pub use vary::{Read, RequestHeaders, Route};

use crate::cache::Cache;
use crate::entry::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::read::Fetch;

/// The `codec` option of calls that cache responses.
pub const CODEC: &str = "http";
/// The `Cache-Status` of a response that was not stored, or that bypassed the cache.
pub const NOT_STORED: &str = "herdgate; fwd=bypass";
/// A handler that names more headers in `Vary` each time is given up on.
const MOST_REGROUPS: u8 = 5;

/// A header's name and value.
pub type Header = (Bytes, Bytes);

/// Who may share a route's responses. Nothing is inferred from request headers.
#[derive(Clone, Copy, Debug)]
pub enum Audience<'a> {
    /// Everybody.
    Public,
    /// Requests with this user's or tenant's key. Without one, the request bypasses the cache.
    User(Option<&'a [u8]>),
}

impl Audience<'_> {
    /// For start-up: a route must say that it is public, or give a function for the user's key.
    pub fn check(is_public: bool, has_user_key: bool) -> Result<()> {
        match (is_public, has_user_key) {
            (true, true) => {
                Err(Error::option("a cached route has both `public` and `user`; keep the one that is true"))
            }
            (false, false) => Err(Error::option(
                "a cached route must say who may share its response: set `public` if everybody gets the same, \
                 or give `user`, a function from the request to its user's or tenant's key",
            )),
            _ => Ok(()),
        }
    }
}

/// What identifies a response, besides the headers in its `Vary`.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// In upper case.
    pub method: &'a str,
    /// `http` or `https`.
    pub scheme: &'a [u8],
    /// With its port, if any.
    pub host: &'a [u8],
    /// As the router sees it.
    pub path: &'a [u8],
    /// As it was sent, without the `?`.
    pub query: &'a [u8],
    /// Who may share the response.
    pub audience: Audience<'a>,
    /// Whatever else the response depends on: the handler's name, a language, keyed arguments.
    pub context: &'a [&'a [u8]],
}

/// A whole response.
#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// In order; a name may repeat. In an answer, names are in lower case.
    pub headers: Vec<Header>,
    /// The body. A stream is never offered: it is private.
    pub body: Bytes,
}

impl Response {
    /// The response for one of the cache's own failures, if it has one.
    pub fn for_error(kind: ErrorKind) -> Option<Self> {
        let (status, body) = match kind {
            ErrorKind::Overloaded => (503, "Service Unavailable"),
            ErrorKind::FetchTimeout => (504, "Gateway Timeout"),
            _ => return None,
        };
        let mut headers =
            vec![header("content-type", "text/plain; charset=utf-8"), header("cache-control", "no-store")];
        headers.extend((status == 503).then(|| header("retry-after", "1")));
        Some(Self { status, headers, body: body.into() })
    }
}

/// What the fetcher does with the handler's response.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// Complete the fetch with this.
    Store(Value),
    /// Make the fetch private, and send the handler's own response.
    Private,
    /// [Fail alone](crate::Permit::fail_alone), as for an exception. Unless the call then ends in a
    /// fallback, send the handler's own response.
    Failed,
}

/// What the caller does with a page.
#[derive(Debug, PartialEq)]
pub enum Answer {
    /// Send this.
    Respond(Response),
    /// The page is for other `Vary` values. Call again, with the new [`key`](Exchange::key).
    LookAgain,
    /// Run the handler without the cache.
    Bypass,
}

/// One request's way through the cache.
pub struct Exchange {
    url: [u8; 32],
    key: String,
    is_head: bool,
    is_public: bool,
    /// The headers whose values are in `key`.
    vary: Vec<String>,
    regroups: u8,
    /// The parts of the request that this caller's handler read.
    read: Vec<String>,
    /// Set when the handler's response is one more variant of its URL.
    variant_of: Option<(Route, Cache)>,
    /// The life that the handler's response allows itself.
    max_age: Option<Duration>,
    /// What this caller's own fetcher stored.
    stored: Option<Bytes>,
}

impl Exchange {
    /// `None` if the request bypasses the cache.
    pub fn begin(request: &Request<'_>) -> Option<Self> {
        let user = match request.audience {
            Audience::Public => None,
            Audience::User(key) => Some(key.filter(|key| !key.is_empty())?),
        };
        let host = request.host.to_ascii_lowercase();
        let located = [request.scheme, &host, request.path, request.query].map(Some);
        let url = digest(located.into_iter().chain([user]).chain(request.context.iter().copied().map(Some)));
        matches!(request.method, "GET" | "HEAD").then(|| Self {
            url,
            key: key_for(&url),
            is_head: request.method == "HEAD",
            is_public: user.is_none(),
            vary: Vec::new(),
            regroups: 0,
            read: Vec::new(),
            variant_of: None,
            max_age: None,
            stored: None,
        })
    }

    /// The key to look up. It is a hash, so it gives away no user and no query.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// False for HEAD, which may `get` a page but never fills one: on a miss it bypasses the cache.
    pub fn may_fetch(&self) -> bool {
        !self.is_head
    }

    /// Keys the response that is offered next by the parts of the request that its handler read.
    pub fn note_reads(&mut self, route: &Route, cache: &Cache, reads: &[Read]) {
        self.read = route.names_of(reads);
        self.variant_of = (self.regroups > 0 && !self.read.is_empty()).then(|| (route.clone(), cache.clone()));
    }

    /// Keeps the response that was offered no longer than its own `s-maxage` or `max-age`.
    pub fn limit_life(&self, fetch: &Fetch) {
        self.max_age.inspect(|max_age| fetch.limit_ttl(*max_age));
    }

    /// Judges the handler's response.
    pub fn offer(&mut self, mut response: Response, request: RequestHeaders<'_>) -> Outcome {
        if response.status >= 500 {
            return Outcome::Failed;
        }
        let vary = headers::vary(&response.headers);
        let is_storable = matches!(response.status, 200 | 404 | 410) && headers::allow_sharing(&response.headers);
        let Some(mut vary) = vary.filter(|_| is_storable && !self.is_head) else { return Outcome::Private };
        let unlisted = self.read.iter().filter_map(|name| vary::header_of(name));
        let mut unlisted: Vec<_> = unlisted.filter(|name| !vary.iter().any(|listed| listed == name)).collect();
        unlisted.dedup();
        if !unlisted.is_empty() {
            // Browsers and proxies must keep the variants apart too.
            response.headers.push(header("vary", unlisted.join(", ")));
        }
        vary.extend_from_slice(&self.read);
        vary.sort();
        vary.dedup();
        if let Some((route, cache)) = self.variant_of.take() {
            route.count_variant(&cache, &vary);
        }
        self.max_age = headers::max_age(&response.headers);
        let found = response.status == 200;
        let bytes = page::write(response, &vary, &fingerprint(&vary, request));
        self.stored = Some(bytes.clone());
        Outcome::Store(Value { bytes, found })
    }

    /// This caller's response, if the page is meant for it. Only its `Age` and `Cache-Status` change with time.
    pub fn answer(&mut self, cache: &Cache, page: &Page, request: RequestHeaders<'_>) -> Answer {
        if fingerprint(&page.vary, request) != page.fingerprint {
            return self.regroup(page, request);
        }
        let is_current = |tags: Vec<u8>| page.etag().is_some_and(|etag| headers::lists_etag(&tags, etag));
        let mut response = match page.response.status == 200 && request("if-none-match").is_some_and(is_current) {
            true => {
                Response { status: 304, headers: headers::for_not_modified(&page.response.headers), body: Bytes::new() }
            }
            false => page.response.clone(),
        };
        if self.is_head {
            response.body.clear();
        }
        if !self.is_public && !headers::says_public(&response.headers) {
            // A proxy or CDN does not know the user's key.
            response.headers.push(header("cache-control", "private"));
        }
        let is_own = self.stored.as_deref() == Some(page.entry.bytes());
        if !is_own {
            vary::count_hit(&page.vary);
        }
        let status = match (is_own, cache.remaining(&page.entry)) {
            (true, _) => "herdgate; fwd=miss; stored".to_owned(),
            (false, Some(left)) => format!("herdgate; hit; ttl={}", left.as_secs()),
            (false, None) => "herdgate; hit".to_owned(),
        };
        response
            .headers
            .extend([header("age", cache.age(&page.entry).as_secs().to_string()), header("cache-status", status)]);
        Answer::Respond(response)
    }

    fn regroup(&mut self, page: &Page, request: RequestHeaders<'_>) -> Answer {
        self.regroups += 1;
        if self.regroups > MOST_REGROUPS {
            return Answer::Bypass;
        }
        self.vary.extend_from_slice(&page.vary);
        self.vary.sort();
        self.vary.dedup();
        self.key = key_for(&digest([Some(&self.url[..]), Some(&fingerprint(&self.vary, request))]));
        Answer::LookAgain
    }
}

fn header(name: &'static str, value: impl Into<Bytes>) -> Header {
    (name.into(), value.into())
}

/// No two lists of parts give the same input, and an absent part differs from an empty one.
fn digest<'a>(parts: impl IntoIterator<Item = Option<&'a [u8]>>) -> [u8; 32] {
    let add = |hash: Sha256, part: Option<&[u8]>| {
        hash.chain_update(part.map_or(u64::MAX, |part| part.len() as u64).to_be_bytes())
            .chain_update(part.unwrap_or_default())
    };
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}

fn key_for(digest: &[u8; 32]) -> String {
    let mut key = String::from("http:");
    for half in digest.as_chunks().0 {
        let _ = write!(key, "{:032x}", u128::from_be_bytes(*half));
    }
    key
}

#[cfg(test)]
mod tests;
