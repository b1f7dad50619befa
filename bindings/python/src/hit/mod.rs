//! The hit path: decoded values, served under tickets without a call of the core.

pub mod decoded;
pub mod observer;
pub mod packed_arguments;
pub mod shortcuts;
pub mod table;
pub mod view;
