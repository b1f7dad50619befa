//! Turns a call's arguments and options into keys, tags and settings.

pub mod buffer;
pub mod options;
pub mod tags;
pub mod template;
