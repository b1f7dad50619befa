//! The shared store, which runs our scripts and carries the bus. In production it is Redis.
//!
//! A command goes from `client` through `router` to a `node`, waits in its `queue`, and is encoded by the
//! `pipeline` of its `connection`. A `supervisor` keeps each node connected, and `discovery` finds the nodes.

mod backlog;
mod client;
mod connect;
mod connection;
mod discovery;
mod interface;
mod logins;
mod node;
mod pipeline;
mod queue;
mod router;
mod settings;
mod silence;
mod supervisor;
mod url;

pub(crate) use client::RedisStore;
pub(crate) use connect::advice_for_refusal;
pub use interface::{Command, RedisState, Reply, Script, Store, StoreContext, StoreError, StoreFactory};
pub(crate) use interface::{SLOTS, slot_of};
pub(crate) use url::Location;
