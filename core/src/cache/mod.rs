//! The public API. [`Cache`] is defined in `view.rs`, and each other file adds one group of its methods.

mod fetching;
mod inspecting;
mod metrics;
mod observing;
mod plain;
mod shared;
mod steering;
mod tickets;
mod view;

pub use inspecting::Inspection;
pub use metrics::{Metric, NamedMetric};
pub use observing::Health;
pub use shared::Environment;
pub use view::Cache;
