//! Turns a call's arguments and options into keys, tags and settings.

pub mod identity;
pub mod key;
pub mod options;
pub mod splits;
pub mod tags;
pub mod template;
pub mod writer;
