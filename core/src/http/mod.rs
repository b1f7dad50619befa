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

mod exchange;
mod headers;
mod message;
mod page;
mod vary;

pub use exchange::{Answer, CODEC, Exchange, NOT_STORED, Outcome};
pub use message::{Audience, Header, Request, Response};
pub use page::Page;
pub use vary::{Read, RequestHeaders, Route};

#[cfg(test)]
mod tests;
