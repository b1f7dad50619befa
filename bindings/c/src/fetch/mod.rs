//! Runs a C fetcher, and gives it its argument.

pub(crate) mod context;
pub(crate) mod permit;
