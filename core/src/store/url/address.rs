//! The address of one server.

use std::fmt;

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(String),
}

impl Address {
    /// Returns the address of a server that this one has named. An empty host means the same host.
    pub fn neighbour(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if host.is_empty() || host == "?" => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.trim_matches(['[', ']']).to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}
