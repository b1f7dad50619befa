//! Reads Redis URLs. No error here repeats the URL, since it may hold a password.

mod address;
mod location;
mod parameters;
mod tls;

pub(crate) use address::Address;
pub(crate) use location::{Location, Topology};
pub(crate) use tls::Tls;

#[cfg(test)]
mod tests;
