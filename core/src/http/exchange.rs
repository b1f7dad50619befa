//! Takes one request through the cache: its key, what is stored, and its answer.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use percent_encoding::percent_decode;
use xxhash_rust::xxh3::xxh3_64;

use super::headers;
use super::message::{Audience, Header, Request, Response, header};
use super::page::{self, Page};
use super::route::Route;
use super::status::Source;
use super::tokens::{self, TOKEN};
use super::vary::{self, ATTRIBUTE, Read, RequestHeaders, digest, fingerprint};
use crate::cache::Cache;
use crate::entry::Value;
use crate::read::Fetch;

/// The `codec` option of calls that cache responses.
pub const CODEC: &str = "http";
/// A handler that names more headers in `Vary` each time is given up on.
const MOST_REKEYS: u8 = 5;
/// Redis gives an entry's age in whole milliseconds, so a page can seem up to this much newer than it is.
const AGE_ROUNDING: Duration = Duration::from_millis(2);

/// The call that looks up an exchange's key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lookup {
    /// A plain `get`. If it finds nothing, call [`Exchange::miss`].
    Get,
    /// A read-through call.
    Fetch,
    /// A read-through call as a [private](crate::Caller::private) caller, who waits for nobody. Responses here keep
    /// turning out private, and the first that could be shared ends this.
    FetchPrivately,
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
    route: Route,
    url: [u8; 32],
    key: String,
    path_hash: u64,
    is_head: bool,
    /// The last answer of `lookup`. It is `Get` while a HEAD request looks for GET's page.
    lookup: Lookup,
    is_public: bool,
    /// The headers whose values are in `key`.
    vary: Vec<String>,
    rekeys: u8,
    /// The parts of the request that this caller's handler read.
    read: Vec<String>,
    /// The CSRF tokens that this caller's handler made.
    tokens: Vec<Vec<u8>>,
    /// The handler's name and its cache, if its response is one more variant of its URL.
    variant_of: Option<(String, Cache)>,
    /// The life that the handler's response allows itself.
    max_age: Option<Duration>,
    /// What this caller's own fetcher stored.
    stored: Option<Bytes>,
    /// Whether this caller's handler ran to replace an older page.
    was_refresh: AtomicBool,
    /// The status with which this caller's handler failed.
    failure: Option<u16>,
    arrived: Instant,
    is_hit: bool,
}

impl Exchange {
    /// Returns `None` if the request bypasses the cache.
    pub fn begin(route: &Route, request: &Request<'_>) -> Option<Self> {
        let user = match request.audience {
            Audience::Public => None,
            Audience::User(key) => Some(key.filter(|key| !key.is_empty())?),
        };
        let host = request.host.to_ascii_lowercase();
        let query = route.keyed_query(request.query);
        let located = [request.scheme, &host, request.path, &query].map(Some);
        let url = digest(located.into_iter().chain([user]).chain(request.context.iter().copied().map(Some)));
        let is_head = request.method == "HEAD";
        (is_head || request.method == "GET").then(|| Self {
            route: route.clone(),
            url,
            key: key_for(&url),
            path_hash: path_hash(request.path),
            is_head,
            lookup: if is_head { Lookup::Get } else { Lookup::Fetch },
            is_public: user.is_none(),
            vary: Vec::new(),
            rekeys: 0,
            read: Vec::new(),
            tokens: Vec::new(),
            variant_of: None,
            max_age: None,
            stored: None,
            was_refresh: AtomicBool::new(false),
            failure: None,
            arrived: Instant::now(),
            is_hit: false,
        })
    }

    /// Returns the key to look up. It is a hash, so it gives away no user and no query.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Says how to look up the key.
    pub fn lookup(&mut self) -> Lookup {
        if self.lookup != Lookup::Get {
            let is_private = self.route.0.private.expects_private(&self.key);
            self.lookup = if is_private { Lookup::FetchPrivately } else { Lookup::Fetch };
        }
        self.lookup
    }

    /// Moves a HEAD request that found no page of GET's on to the key that HEAD requests share.
    pub fn miss(&mut self) {
        self.url = digest([Some(&self.url[..]), Some(b"HEAD"), None]);
        (self.key, self.lookup) = (key_for(&self.url), Lookup::Fetch);
        (self.vary, self.rekeys) = (Vec::new(), 0);
    }

    /// Keys the response that is offered next by the parts of the request that its handler read. The log calls the
    /// handler by its `name`.
    pub fn note_reads(&mut self, name: &str, cache: &Cache, reads: &[Read]) {
        self.read = self.route.0.vary.names_of(reads);
        self.variant_of = (self.rekeys > 0 && !self.read.is_empty()).then(|| (name.to_owned(), cache.clone()));
    }

    /// Has each visitor's own token take the place of these in the response that is offered next. Each must be random
    /// and made during this run of the handler, or a user's content could hold it and so learn other visitors' tokens.
    pub fn note_tokens(&mut self, tokens: Vec<Vec<u8>>) {
        self.tokens = tokens;
    }

    /// Keeps the offered response no longer than its own `s-maxage` or `max-age`, and notes whether the fetch
    /// turned out private.
    pub fn finish(&self, fetch: &Fetch) {
        self.max_age.inspect(|max_age| fetch.limit_ttl(*max_age));
        self.note_outcome(fetch);
    }

    /// Takes the place of [`finish`](Self::finish) where [`apply_cache_control`] has bounded the life, as it must if
    /// the integration adds a `max-age` that is only for browsers.
    pub fn note_outcome(&self, fetch: &Fetch) {
        self.was_refresh.store(fetch.previous().is_some(), Relaxed);
        let _ = fetch.add_tags(&[tag_for(self.path_hash)]);
        match fetch.is_private() {
            true => self.route.0.private.count_private(&self.key),
            false => self.route.0.private.count_shared(&self.key),
        }
    }

    /// Says that the handler has raised an exception, for the `Cache-Status` of a fallback.
    pub fn note_exception(&mut self) {
        self.failure = Some(500);
    }

    /// Judges the handler's response.
    pub fn offer(&mut self, mut response: Response, request: RequestHeaders<'_>) -> Outcome {
        if response.status >= 500 {
            self.failure = Some(response.status);
            return Outcome::Failed;
        }
        let vary = headers::vary(&response.headers);
        let is_storable = matches!(response.status, 200 | 404 | 410) && headers::allow_sharing(&response.headers);
        let Some(mut vary) = vary.filter(|_| is_storable) else { return Outcome::Private };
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
        if let Some((name, cache)) = self.variant_of.take() {
            self.route.0.vary.count_variant(&name, &cache, &vary);
        }
        self.max_age = headers::max_age(&response.headers);
        let Some(gaps) = tokens::cut(&mut response, &self.tokens) else { return Outcome::Private };
        let found = response.status == 200;
        let bytes = page::write(response, self.is_head, &gaps, &vary, &fingerprint(&vary, request));
        self.stored = Some(bytes.clone());
        Outcome::Store(Value { bytes, found })
    }

    /// Returns this caller's response, if the page is meant for it. Only its `Age` and `Cache-Status` change with time.
    pub fn answer(&mut self, cache: &Cache, page: &Page, request: RequestHeaders<'_>) -> Answer {
        if self.lookup == Lookup::Get && cache.is_paused() {
            // A HEAD request finds GET's page with a plain read, which a pause does not stop.
            self.miss();
            return Answer::LookAgain;
        }
        let mut has_attribute = false;
        let noting_attributes =
            &mut |name: &str| request(name).inspect(|_| has_attribute |= name.starts_with(ATTRIBUTE));
        if fingerprint(&page.vary, noting_attributes) != page.fingerprint {
            return self.rekey(page, request);
        }
        if page.lacks_body && !self.is_head {
            return Answer::Bypass;
        }
        let mut response = if !page.gaps.is_empty() {
            let Some(token) = request(TOKEN) else { return Answer::Bypass };
            tokens::fill(&page.response, &page.gaps, &token)
        } else if page.is_held_by(request) {
            Response { status: 304, headers: headers::for_not_modified(&page.response.headers), body: Bytes::new() }
        } else {
            page.response.clone()
        };
        if self.is_head {
            response.body.clear();
        }
        if (!self.is_public || has_attribute || !page.gaps.is_empty()) && !headers::says_public(&response.headers) {
            // A proxy or CDN knows neither the user's key nor the attributes, and must not share a token.
            response.headers.push(header("cache-control", "private"));
        }
        let is_own = self.stored.as_deref() == Some(page.entry.bytes());
        if !is_own {
            vary::count_hit(&page.vary);
            self.route.0.private.count_shared(&self.key);
        }
        let age = cache.age(&page.entry);
        let source = if is_own && cache.is_paused() { Source::Bypass } else { self.source(is_own, age) };
        self.is_hit = source == Source::Hit;
        let status = source.describe(cache, &page.entry, &self.key);
        response.headers.extend([header("age", age.as_secs().to_string()), header("cache-status", status)]);
        Answer::Respond(response)
    }

    /// Whether the last [`answer`](Self::answer) was a plain hit, whose `Cache-Status` is true of later requests too.
    pub fn is_hit(&self) -> bool {
        self.is_hit
    }

    fn source(&self, is_own: bool, age: Duration) -> Source {
        match (is_own, self.failure) {
            (true, _) if self.lookup == Lookup::FetchPrivately => Source::Bypass,
            (true, _) if self.was_refresh.load(Relaxed) => Source::Refreshed,
            (true, _) => Source::Stored,
            (false, Some(status)) => Source::Fallback(status),
            // The page is newer than the request, so the request waited for it.
            (false, None) if self.arrived.elapsed() > age + AGE_ROUNDING => Source::Collapsed,
            (false, None) => Source::Hit,
        }
    }

    /// Moves on to a key that holds this request's values of the headers that the page varies on.
    fn rekey(&mut self, page: &Page, request: RequestHeaders<'_>) -> Answer {
        self.rekeys += 1;
        if self.rekeys > MOST_REKEYS {
            return Answer::Bypass;
        }
        self.vary.extend_from_slice(&page.vary);
        self.vary.sort();
        self.vary.dedup();
        self.key = key_for(&digest([Some(&self.url[..]), Some(&fingerprint(&self.vary, request))]));
        Answer::LookAgain
    }
}

/// Applies headers that are not offered, such as a middleware's, to a fetch's life. Returns whether they allow storing.
pub fn apply_cache_control(headers: &[Header], fetch: &Fetch) -> bool {
    let is_allowed = headers::allow_sharing(headers);
    headers::max_age(headers).filter(|_| is_allowed).inspect(|max_age| fetch.limit_ttl(*max_age));
    is_allowed
}

/// Returns the tag that all responses for a path carry, whatever their host, query, user and `Vary` values.
pub fn page_tag(path: &str) -> String {
    tag_for(path_hash(path.as_bytes()))
}

/// Some frameworks decode a path and others do not, so this decodes it up to twice.
fn path_hash(path: &[u8]) -> u64 {
    match percent_decode(path).into() {
        Cow::Borrowed(path) => xxh3_64(path),
        Cow::Owned(decoded) => xxh3_64(&Cow::from(percent_decode(&decoded))),
    }
}

/// The name is a hash, since a path may hold a secret.
fn tag_for(path_hash: u64) -> String {
    format!("page:{path_hash:016x}")
}

fn key_for(digest: &[u8; 32]) -> String {
    let mut key = String::from("http:");
    for half in digest.as_chunks().0 {
        let _ = write!(key, "{:032x}", u128::from_be_bytes(*half));
    }
    key
}
