//! Opens connections: sockets, TLS and the login, and the reasons why those fail.

mod diagnosis;
mod handshake;
mod socket;
mod stream;

pub(super) use diagnosis::{diagnose, without_arguments};
pub(super) use handshake::{Handshake, subscriber, with_connect_timeout};
pub(super) use stream::Stream;
