//! Opens connections: sockets, TLS and the login, and the reasons why those fail.

mod diagnosis;
mod handshake;
mod probe;
mod socket;
mod stream;
mod subscription;

pub(crate) use diagnosis::advice_for_refusal;
pub(super) use diagnosis::{Trouble, without_arguments};
pub(super) use handshake::{Handshake, auth_command};
pub(super) use probe::probe;
pub(super) use stream::Stream;
pub(super) use subscription::subscribe;
