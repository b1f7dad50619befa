//! The core's HTTP rules. Headers cross as text, which is cheaper than an array of strings.

use herdgate::http::{self, Answer, Audience, Outcome, Request, Response};
use herdgate::{Bytes, ErrorKind};
use napi::bindgen_prelude::{BufferSlice, Either, Function};
use napi::{Env, Result};
use napi_derive::napi;

use crate::throw;
use crate::view::View;

/// The `codec` of calls that cache responses.
#[napi]
pub const HTTP_CODEC: &str = http::CODEC;
/// The `Cache-Status` of a response that was not stored.
#[napi]
pub const NOT_STORED: &str = http::NOT_STORED;

/// Gives a request header's value.
type HeaderOf<'env> = Function<'env, String, Option<String>>;

/// A stored response.
#[napi]
pub struct Page(pub(crate) http::Page);

/// What to complete a fetch with.
#[allow(missing_docs)]
#[napi(object, object_from_js = false)]
pub struct Stored<'env> {
    pub bytes: BufferSlice<'env>,
    pub found: bool,
}

/// One request's way through the cache.
#[napi]
pub struct Exchange {
    rules: http::Exchange,
    /// Of the latest answer. JavaScript copies it once for each page.
    body: Bytes,
}

/// Refuses a route that does not say who may share its responses.
#[napi]
pub fn check_audience(is_public: bool, has_user_key: bool) -> Result<()> {
    Audience::check(is_public, has_user_key).map_err(throw)
}

/// Nothing if the request bypasses the cache. `target` is the path and the query.
#[napi(catch_unwind)]
pub fn begin_exchange(
    method: String,
    scheme: String,
    host: String,
    target: String,
    is_public: bool,
    user: Option<String>,
    handler: String,
) -> Option<Exchange> {
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let rules = http::Exchange::begin(&Request {
        method: &method,
        scheme: scheme.as_bytes(),
        host: host.as_bytes(),
        path: path.as_bytes(),
        query: query.as_bytes(),
        audience: if is_public { Audience::Public } else { Audience::User(user.as_ref().map(String::as_bytes)) },
        context: &[handler.as_bytes()],
    })?;
    Some(Exchange { rules, body: Bytes::new() })
}

#[napi]
impl Exchange {
    /// The key to look up.
    #[napi]
    pub fn key(&self) -> &str {
        self.rules.key()
    }

    /// Whether a miss may fill the key.
    #[napi]
    pub fn may_fetch(&self) -> bool {
        self.rules.may_fetch()
    }

    /// Judges a response: what to store, or else `private` or `failed`.
    #[napi(catch_unwind)]
    pub fn offer<'env>(
        &mut self,
        env: &'env Env,
        status: u16,
        headers: Vec<(String, String)>,
        body: &[u8],
        header_of: HeaderOf,
    ) -> Result<Either<Stored<'env>, &'static str>> {
        let headers = headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let response = Response { status, headers, body: Bytes::copy_from_slice(body) };
        Ok(match with_request(&header_of, |request| self.rules.offer(response, request))? {
            Outcome::Store(value) => {
                Either::A(Stored { bytes: BufferSlice::copy_from(env, &value.bytes)?, found: value.found })
            }
            Outcome::Private => Either::B("private"),
            Outcome::Failed => Either::B("failed"),
        })
    }

    /// The head of this caller's response, or else `again` or `bypass`.
    #[napi(catch_unwind)]
    pub fn answer(&mut self, view: &View, page: &Page, header_of: HeaderOf) -> Result<String> {
        Ok(match with_request(&header_of, |request| self.rules.answer(&view.cache, &page.0, request))? {
            Answer::Respond(response) => self.head(response),
            Answer::LookAgain => "again".to_owned(),
            Answer::Bypass => "bypass".to_owned(),
        })
    }

    /// The head of the response for the error class of this name, if it has one.
    #[napi(catch_unwind)]
    pub fn answer_error(&mut self, name: String) -> Option<String> {
        let kinds = [ErrorKind::Overloaded, ErrorKind::FetchTimeout];
        let kind = kinds.into_iter().find(|kind| format!("{kind:?}") == name)?;
        Some(self.head(Response::for_error(kind)?))
    }

    /// The body that goes with the latest head.
    #[napi(catch_unwind)]
    pub fn body<'env>(&self, env: &'env Env) -> Result<BufferSlice<'env>> {
        BufferSlice::copy_from(env, &self.body)
    }
}

impl Exchange {
    /// Lines of the status, the body's length, and each header's name and value. The core lets no
    /// line break into a header.
    fn head(&mut self, response: Response) -> String {
        let mut head = format!("{}\n{}", response.status, response.body.len());
        for part in response.headers.iter().flat_map(|(name, value)| [name, value]) {
            head.push('\n');
            head.push_str(&String::from_utf8_lossy(part));
        }
        self.body = response.body;
        head
    }
}

/// Fails if a header could not be read, since taking it for absent could pick another caller's page.
fn with_request<T>(header_of: &HeaderOf, decide: impl FnOnce(http::RequestHeaders) -> T) -> Result<T> {
    let mut failure = None;
    let decision = decide(&mut |name| {
        header_of.call(name.to_owned()).map_err(|error| failure = Some(error)).ok()?.map(String::into_bytes)
    });
    failure.map_or(Ok(decision), Err)
}
