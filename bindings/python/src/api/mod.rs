//! The classes that Python calls. Each method converts its arguments, and then hits or begins a call.

pub mod engine;
pub mod function;
pub mod http;
pub mod operations;
pub mod reports;
pub mod watch;
