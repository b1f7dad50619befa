//! What all requests for one cached route share.

use std::borrow::Cow;
use std::sync::Arc;

use super::private::PrivateStreaks;
use super::query::QueryRules;
use super::vary::VaryRules;
use crate::error::Result;

/// The parts of a request that do not key a route's responses. An item may end in `*`, which stands for any text.
#[derive(Clone, Debug, Default)]
pub struct RouteOptions {
    /// Each is a header's name, or `cookie:` and a cookie's name. Tracing headers are always ignored.
    pub ignore_headers: Vec<String>,
    /// Each is the name of a query parameter, such as `gclid` or `utm_*`. The handler still gets them.
    pub ignore_query: Vec<String>,
}

/// A route's options, and what its requests have shown so far. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Route(pub(super) Arc<RouteState>);

#[derive(Default)]
pub(super) struct RouteState {
    pub vary: VaryRules,
    pub query: QueryRules,
    pub private: PrivateStreaks,
}

impl Route {
    /// Refuses an item that names no header or parameter.
    pub fn new(options: &RouteOptions) -> Result<Self> {
        let (vary, query) = (VaryRules::new(&options.ignore_headers)?, QueryRules::new(&options.ignore_query)?);
        Ok(Self(Arc::new(RouteState { vary, query, private: PrivateStreaks::default() })))
    }

    /// Returns a query as it is in the key, without the ignored parameters.
    pub fn keyed_query<'a>(&self, query: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.query.apply(query)
    }
}
