//! The core's HTTP rules. Headers cross as text, which is cheaper than an array of strings.

use std::io::Write;

use herdgate::http::{self, Answer, Audience, Lookup, Outcome, Read, Request, Response};
use herdgate::{Bytes, ErrorKind};
use napi::bindgen_prelude::{BufferSlice, Either, Function};
use napi::{Env, Result};
use napi_derive::napi;

use crate::bridge::Bridge;
use crate::throw;
use crate::view::View;

/// The `codec` of calls that cache responses.
#[napi]
pub const HTTP_CODEC: &str = http::CODEC;
/// The `Cache-Status` of a response that was not stored.
#[napi]
pub const NOT_STORED: &str = http::NOT_STORED;

/// The prefix of the pseudo-headers for parts of a session. In `Vary`, clients see `cookie` in their place.
#[napi]
pub const SESSION_PART: &str = "herdgate-session";

/// The core puts this before the name of an attribute whose value it asks for.
#[napi]
pub const ATTRIBUTE: &str = http::ATTRIBUTE;

/// The header in which a page keeps its note. It is never sent.
const NOTE: &str = "herdgate-note";

/// Gives a request header's value.
type HeaderOf<'env> = Function<'env, String, Option<String>>;

/// A stored response.
#[napi]
pub struct Page(http::Page);

/// Opens a reported entry as a stored response, if it is one.
#[napi(catch_unwind)]
pub fn open_page(bridge: &Bridge, index: u32) -> Option<Page> {
    http::Page::open(&bridge.calls.borrow().report.entries[index as usize]).map(Page)
}

#[napi]
impl Page {
    /// A copy of the stored body.
    #[napi(catch_unwind)]
    pub fn body<'env>(&self, env: &'env Env) -> Result<BufferSlice<'env>> {
        BufferSlice::copy_from(env, &self.0.response().body)
    }

    /// The note that was offered with the response.
    #[napi(catch_unwind)]
    pub fn note(&self) -> Option<String> {
        let (_, note) = self.0.response().headers.iter().rfind(|(name, _)| name == NOTE)?;
        Some(String::from_utf8_lossy(note).into_owned())
    }
}

/// A response, encoded as the value of a fetch.
#[allow(missing_docs)]
#[napi(object, object_from_js = false)]
pub struct Stored<'env> {
    pub bytes: BufferSlice<'env>,
    pub found: bool,
}

/// What all requests for one cached route share.
#[napi]
pub struct Route(http::Route);

#[napi]
impl Route {
    /// Refuses an item that names no header or query parameter.
    #[napi(constructor, catch_unwind)]
    pub fn new(ignore_headers: Vec<String>, ignore_query: Vec<String>) -> Result<Self> {
        http::Route::new(&http::RouteOptions { ignore_headers, ignore_query }).map(Self).map_err(throw)
    }

    /// A query without the ignored parameters.
    #[napi(catch_unwind)]
    pub fn keyed_query(&self, query: String) -> String {
        String::from_utf8_lossy(&self.0.keyed_query(query.as_bytes())).into_owned()
    }
}

/// The core's `Exchange`: the key of one request, and the decisions about its response. One object serves
/// many requests in turn, since V8 is slow to make and collect it.
#[napi]
#[derive(Default)]
pub struct Exchange(Option<http::Exchange>);

/// Refuses a route that does not say who may share its responses.
#[napi]
pub fn check_audience(is_public: bool, has_user_key: bool) -> Result<()> {
    Audience::check(is_public, has_user_key).map_err(throw)
}

/// The head and the body of the response for the error class of this name, if it has one.
#[napi(catch_unwind)]
pub fn response_for_error(name: String) -> Option<(String, String)> {
    let kinds = [ErrorKind::Overloaded, ErrorKind::FetchFailed, ErrorKind::FetchTimeout];
    let response = Response::for_error(kinds.into_iter().find(|kind| format!("{kind:?}") == name)?)?;
    Some((head_of(&response), String::from_utf8_lossy(&response.body).into_owned()))
}

#[napi]
impl Exchange {
    /// Makes an exchange that is of no use until `begin`.
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes on a request, and returns its key unless it bypasses the cache. `target` is the path and the query.
    #[allow(clippy::too_many_arguments)]
    #[napi(catch_unwind)]
    pub fn begin(
        &mut self,
        route: &Route,
        method: String,
        scheme: String,
        host: String,
        target: String,
        is_public: bool,
        user: Option<String>,
        handler: String,
        language: Option<String>,
    ) -> Option<&str> {
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let context = [handler.as_bytes(), language.as_deref().unwrap_or_default().as_bytes()];
        let request = Request {
            method: &method,
            scheme: scheme.as_bytes(),
            host: host.as_bytes(),
            path: path.as_bytes(),
            query: query.as_bytes(),
            audience: if is_public { Audience::Public } else { Audience::User(user.as_ref().map(String::as_bytes)) },
            context: if language.is_some() { &context } else { &context[..1] },
        };
        self.0 = http::Exchange::begin(&route.0, &request);
        self.0.as_ref().map(http::Exchange::key)
    }

    fn begun(&mut self) -> &mut http::Exchange {
        self.0.as_mut().expect("JavaScript uses only an exchange that has a key")
    }

    /// The key to look up.
    #[napi(catch_unwind)]
    pub fn key(&mut self) -> &str {
        self.begun().key()
    }

    /// How to look up the key: `get`, `fetch` or `private`.
    #[napi(catch_unwind)]
    pub fn lookup(&mut self) -> &'static str {
        match self.begun().lookup() {
            Lookup::Get => "get",
            Lookup::Fetch => "fetch",
            Lookup::FetchPrivately => "private",
        }
    }

    /// Moves on to another key, after a `get` has found nothing.
    #[napi(catch_unwind)]
    pub fn miss(&mut self) {
        self.begun().miss();
    }

    /// Keys the response that is offered next by the headers, cookies and attributes that its handler read.
    #[napi(catch_unwind)]
    pub fn note_reads(
        &mut self,
        name: String,
        view: &View,
        headers: Vec<String>,
        cookies: Vec<String>,
        attributes: Vec<String>,
        all: bool,
    ) {
        let named = headers.into_iter().map(Read::Header).chain(cookies.into_iter().map(Read::Cookie));
        let named = named.chain(attributes.into_iter().map(Read::Attribute));
        let reads: Vec<_> = named.chain(all.then_some(Read::AllHeaders)).collect();
        self.begun().note_reads(&name, &view.cache, &reads);
    }

    /// Applies the response's own life to its fetch, and notes whether that turned out private.
    #[napi(catch_unwind)]
    pub fn finish(&mut self, bridge: &Bridge, permit: u32) {
        if let Some(fetch) = bridge.calls.borrow().fetch(permit) {
            self.begun().finish(fetch);
        }
    }

    /// Says that the handler has failed without a response.
    #[napi(catch_unwind)]
    pub fn note_exception(&mut self) {
        self.begun().note_exception();
    }

    /// Judges a response: what to store, or else `private` or `failed`.
    #[napi(catch_unwind)]
    pub fn offer<'env>(
        &mut self,
        env: &'env Env,
        status: u16,
        headers: Vec<(String, String)>,
        body: &[u8],
        note: Option<String>,
        header_of: HeaderOf,
    ) -> Result<Either<Stored<'env>, &'static str>> {
        let headers = headers.into_iter().chain(note.map(|note| (NOTE.to_owned(), note)));
        let headers = headers.map(|(name, value)| (name.into(), value.into())).collect();
        let response = Response { status, headers, body: Bytes::copy_from_slice(body) };
        Ok(match with_request(&header_of, |request| self.begun().offer(response, request))? {
            Outcome::Store(value) => {
                Either::A(Stored { bytes: BufferSlice::copy_from(env, &value.bytes)?, found: value.found })
            }
            Outcome::Private => Either::B("private"),
            Outcome::Failed => Either::B("failed"),
        })
    }

    /// The head of this caller's response, or else `again` or `bypass`. Every answer needs the request's
    /// `If-None-Match`, so that comes as `etags`, and saves a call of `header_of`.
    #[napi(catch_unwind)]
    pub fn answer(&mut self, view: &View, page: &Page, etags: Option<String>, header_of: HeaderOf) -> Result<String> {
        let answer = with_request(&header_of, |request| {
            let request = &mut |name: &str| {
                if name == "if-none-match" { etags.clone().map(String::into_bytes) } else { request(name) }
            };
            self.begun().answer(&view.cache, &page.0, request)
        });
        Ok(match answer? {
            Answer::Respond(response) => head_of(&response),
            Answer::LookAgain => "again".to_owned(),
            Answer::Bypass => "bypass".to_owned(),
        })
    }
}

/// Writes the status, the body's length, and each header's name and value, one to a line. The core
/// refuses line breaks in headers.
fn head_of(response: &Response) -> String {
    let mut head = Vec::with_capacity(512);
    let _ = write!(head, "{}\n{}", response.status, response.body.len());
    for (name, value) in response.headers.iter().filter(|(name, _)| name != NOTE) {
        let is_session = name == "vary" && value.starts_with(SESSION_PART.as_bytes());
        for part in [&name[..], if is_session { b"cookie" } else { value }] {
            head.push(b'\n');
            head.extend_from_slice(part);
        }
    }
    String::from_utf8(head).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Fails if a header could not be read, since taking it for absent could pick another caller's page.
fn with_request<T>(header_of: &HeaderOf, decide: impl FnOnce(http::RequestHeaders) -> T) -> Result<T> {
    let mut failure = None;
    let decision = decide(&mut |name| {
        header_of.call(name.to_owned()).map_err(|error| failure = Some(error)).ok()?.map(String::into_bytes)
    });
    failure.map_or(Ok(decision), Err)
}
