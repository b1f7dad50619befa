//! The namespace's pub/sub channel: its messages, and the proof that this process has heard them all.

mod echoes;
pub(super) mod health;
pub(super) mod message;
