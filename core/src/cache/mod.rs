//! The public API. [`Cache`] is defined in `view.rs`, and each other file adds one group of its methods.

mod fetching;
mod metrics;
mod observing;
mod plain;
mod shared;
mod tickets;
mod view;

pub use metrics::Metric;
pub use observing::Health;
pub use shared::Environment;
pub use view::Cache;
