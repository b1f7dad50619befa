//! The address of one server.

use std::fmt;

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(String),
}

impl Address {
    /// Returns the address of a server that this one has named. An empty host means the same host, and `?` an
    /// unknown one.
    pub fn neighbour(&self, host: &str, port: u16) -> Option<Self> {
        match self {
            _ if host == "?" => None,
            Self::Tcp(own, _) if host.is_empty() => Some(Self::Tcp(own.clone(), port)),
            _ => Some(Self::Tcp(host.trim_matches(['[', ']']).to_owned(), port)),
        }
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp(host, _) => Some(host),
            Self::Unix(_) => None,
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
