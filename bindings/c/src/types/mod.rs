//! The plain types that cross the boundary: errors, entries, slices and outcomes.

pub(crate) mod entry;
pub(crate) mod error;
pub(crate) mod inspection;
pub(crate) mod outcome;
pub(crate) mod setting;
pub(crate) mod slice;
pub(crate) mod user_data;
pub(crate) mod versioned;
