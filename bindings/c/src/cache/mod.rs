//! Makes and frees caches, from their options.

pub(crate) mod config;
pub(crate) mod handle;
pub(crate) mod options;
