//! Encodes, decodes and copies values.

pub mod class_kind;
pub mod codec;
pub mod json_size;
pub mod page;
pub mod plan;
pub mod planner;
pub mod recursion;
pub mod unpickle;
