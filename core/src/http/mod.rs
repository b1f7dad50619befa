//! The rules for caching HTTP responses, for every framework.
//!
//! An integration makes one [`Route`] at start-up, from its `ignore_headers` and `ignore_query`. For each request it
//! makes ordinary calls with the codec [`CODEC`], for which `background` applies only to refreshes:
//!
//! 1. [`Exchange::begin`] gives the key, or says that the request bypasses the cache.
//! 2. Unless a ticket serves that key, [`Exchange::lookup`] says which call to make: a plain `get`, a read-through
//!    call, or a [private](crate::Caller::private) one. If a `get` finds nothing, call [`Exchange::miss`] and look again.
//! 3. The fetcher runs the handler, passes what that read to [`Exchange::note_reads`], and does as
//!    [`Exchange::offer`] says with the response. Unless it fails, it calls [`Exchange::finish`] last, also for a
//!    response that it made private without an offer, such as a stream.
//! 4. [`Page::open`] decodes the entry, and [`Exchange::answer`] gives this caller's response, or sends it back to
//!    step 2 with another key. The answer is a 304 if `If-None-Match` or `If-Modified-Since` allows one.
//!
//! A URL's first key holds the response of whoever came first, with its `Vary`. Callers whose
//! headers differ move on to a key that holds their values too, where they share a flight again.
//!
//! A HEAD request is served GET's page if there is one. Otherwise it fills a key that only HEAD requests read, since a
//! handler may skip the body for them. If its body is empty, offer its `Content-Length` too.
//!
//! To share a page that has a form, pass its CSRF tokens to [`Exchange::note_tokens`] before the offer.

mod exchange;
mod headers;
mod message;
mod page;
mod private;
mod query;
mod route;
mod status;
mod tokens;
mod vary;

pub use exchange::{Answer, CODEC, Exchange, Lookup, Outcome, apply_cache_control, page_tag};
pub use message::{Audience, Header, Request, Response};
pub use page::Page;
pub use route::{Route, RouteOptions};
pub use status::NOT_STORED;
pub use tokens::TOKEN;
pub use vary::{ATTRIBUTE, Read, RequestHeaders};

#[cfg(test)]
mod tests;
