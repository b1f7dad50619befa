//! Runs the user's callbacks, on an event loop or on herdgate's threads.

pub(crate) mod credentials;
pub(crate) mod event_loop;
pub(crate) mod jobs;
pub(crate) mod logs;
pub(crate) mod tasks;
