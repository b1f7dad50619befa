//! A call that no ticket serves. It follows the core's steps, and has Python fetch and wait.

pub mod fetch;
pub mod forks;
pub mod logins;
pub mod lookup;
pub mod recording;
pub mod steps;
pub mod trace;
pub mod wakeups;
