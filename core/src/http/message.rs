//! Requests and responses, as every framework passes them.

use bytes::Bytes;

use crate::error::{Error, ErrorKind, Result};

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
    /// Checks at start-up that a route says that it is public, or gives a function for the user's key.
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
    /// The method, in upper case.
    pub method: &'a str,
    /// `http` or `https`.
    pub scheme: &'a [u8],
    /// The host, with its port if any.
    pub host: &'a [u8],
    /// The path, as the router sees it.
    pub path: &'a [u8],
    /// The query as it was sent, without the `?`.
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
    /// The headers, in order; a name may repeat. In an answer, names are in lower case.
    pub headers: Vec<Header>,
    /// The body. A stream is never offered: it is private.
    pub body: Bytes,
}

impl Response {
    /// Returns the response for one of the cache's own failures, if it has one.
    pub fn for_error(kind: ErrorKind) -> Option<Self> {
        let (status, body) = match kind {
            ErrorKind::Overloaded | ErrorKind::FetchFailed => (503, "Service Unavailable"),
            ErrorKind::FetchTimeout => (504, "Gateway Timeout"),
            _ => return None,
        };
        let mut headers =
            vec![header("content-type", "text/plain; charset=utf-8"), header("cache-control", "no-store")];
        headers.extend((status == 503).then(|| header("retry-after", "1")));
        Some(Self { status, headers, body: body.into() })
    }
}

pub(super) fn header(name: &'static str, value: impl Into<Bytes>) -> Header {
    (name.into(), value.into())
}
