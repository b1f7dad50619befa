//! A read-through call, from its caller's side: for one key or a batch, as a series of steps.
//!
//! [`lookup`] begins it, [`resolve`] deals with each key, [`steps`] tells the binding what to do next, and a
//! [`permit`] brings the fetcher's result back. The binding runs the fetcher, on its own thread or loop.

mod call;
mod fetch;
mod inheritance;
mod key_state;
mod lookup;
mod memory_read;
mod permit;
mod queries;
mod request;
mod resolve;
mod steps;

pub use fetch::{Entered, Fetch};
pub(crate) use lookup::{lookup, lookup_many};
pub use permit::{Permit, Step};
pub use request::{Caller, Request};
