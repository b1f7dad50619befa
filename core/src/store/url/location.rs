//! Takes a Redis URL apart.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::address::Address;
use super::parameters::{KNOWN, Parameters};
use super::tls::Tls;
use crate::error::{Error, Result};
use crate::options::{Login, LoginSource};

const FORMS: &str = "redis://host:6379/0, rediss://host (TLS), unix:///path/redis.sock, redis+cluster://host1,host2, \
                     redis+sentinel://host1,host2/service/0 or memory://";

/// The parameters whose values may hold an `@`.
const FREE_TEXT: [&str; 3] = ["username=", "password=", "ssl_"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Topology {
    Standalone,
    Sentinel { service: String },
    Cluster,
}

/// Everything that a Redis URL says.
#[derive(Clone)]
pub(crate) struct Location {
    pub topology: Topology,
    /// The server, the sentinels, or some of the cluster's nodes.
    pub seeds: Vec<Address>,
    pub database: u32,
    pub login: Login,
    pub login_source: Option<LoginSource>,
    pub sentinel_login: Login,
    /// This is 4 or 6 to use only that IP version, and else 0.
    family: u8,
    pub tls: Option<Tls>,
}

impl Location {
    /// Returns `None` for `memory://`.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        // Quotes come along when a line of a .env file is pasted or exported.
        let text = text.trim().trim_matches(['"', '\'']);
        let (scheme, rest) =
            text.split_once("://").ok_or_else(|| Error::url(format!("it has no scheme; use {FORMS}")))?;
        let scheme = scheme.to_lowercase().replace("valkey", "redis");
        let (secure, kind) = match scheme.as_str() {
            "memory" if rest.is_empty() => return Ok(None),
            "unix" | "redis+unix" | "redis+socket" => (false, "unix"),
            "redis" | "rediss" => (scheme == "rediss", "standalone"),
            "redis+cluster" | "rediss+cluster" => (scheme.starts_with("rediss"), "cluster"),
            "redis+sentinel" | "rediss+sentinel" => (scheme.starts_with("rediss"), "sentinel"),
            _ => return Err(Error::url(format!("its scheme is not one that herdgate knows; use {FORMS}"))),
        };
        let (hosts, url) = split_hosts(rest)?;
        let mut segments: Vec<String> =
            url.path().split('/').filter(|part| !part.is_empty()).map(decoded).collect::<Result<_>>()?;
        let (topology, seeds) = match kind {
            "unix" if hosts.is_empty() && !segments.is_empty() => {
                segments.clear();
                (Topology::Standalone, vec![Address::Unix(decoded(url.path())?)])
            }
            "unix" => return Err(Error::url("a socket's path must be absolute, as in unix:///run/redis.sock")),
            "cluster" => (Topology::Cluster, addresses(hosts, 6379)?),
            "sentinel" if segments.is_empty() => {
                return Err(Error::url("it must name the service, as in redis+sentinel://host/mymaster"));
            }
            "sentinel" => (Topology::Sentinel { service: segments.remove(0) }, addresses(hosts, 26379)?),
            _ if hosts.contains(',') => {
                return Err(Error::url("it lists several hosts; use redis+cluster:// or redis+sentinel://"));
            }
            _ => (Topology::Standalone, addresses(hosts, 6379)?),
        };
        let Parameters { database, login, sentinel_login, family, tls } = parameters(&url, &segments, secure)?;
        if topology == Topology::Cluster && database != 0 {
            return Err(Error::url("a cluster has only database 0; keep applications apart with `namespace`"));
        }
        if tls.wanted && kind == "unix" {
            return Err(Error::url("a unix socket has no TLS"));
        }
        let tls = tls.build(seeds.iter().filter_map(Address::host))?;
        Ok(Some(Self { topology, seeds, database, login, login_source: None, sentinel_login, family, tls }))
    }

    pub fn with_login_source(self, login_source: Option<LoginSource>) -> Result<Self> {
        if login_source.is_some() && !self.login.password.is_empty() {
            return Err(Error::url("it has a password, and `credentials` or `password_file` gives another; keep one"));
        }
        Ok(Self { login_source, ..self })
    }

    pub fn allows(&self, ip: &std::net::SocketAddr) -> bool {
        self.family == 0 || ip.is_ipv4() == (self.family == 4)
    }
}

/// Reads the login and the database from their places in the URL, and then the query.
fn parameters(url: &Url, path: &[String], is_secure: bool) -> Result<Parameters> {
    let mut all = Parameters::default();
    all.tls.wanted = is_secure;
    // This is how redis-rs turns the checks off.
    all.tls.any_certificate = url.fragment() == Some("insecure");
    all.login = Login { username: decoded(url.username())?, password: decoded(url.password().unwrap_or_default())? };
    if !path.is_empty() {
        all.set("db", &path.join("/"))?;
    }
    let mut follows_password = false;
    for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = decoded(name)?;
        let is_password = name.to_lowercase().ends_with("password");
        // Form encoding writes a space as `+`, but providers' keys are base64 and are pasted as they are.
        let value = if is_password { decoded(value)? } else { decoded(&value.replace('+', " "))? };
        // What is not understood after a password may be its tail, so it is not repeated.
        all.set(&name, &value).map_err(|error| match follows_password {
            true => Error::url(format!(
                "a parameter after the password is wrong; in a password, write & as %26. herdgate knows {KNOWN}"
            )),
            false => error,
        })?;
        follows_password |= is_password;
    }
    Ok(all)
}

/// Takes out the list of hosts, which is no part of URL syntax, and parses the rest.
fn split_hosts(rest: &str) -> Result<(&str, Url)> {
    let end = rest.find(['/', '?', '#']).unwrap_or(rest.len());
    let start = rest[..end].rfind('@').map_or(0, |at| at + 1);
    // A password with one of those characters ends the hosts early, and leaves its `@` behind.
    let is_free_text = |before: &str| {
        before
            .rsplit(['?', '&'])
            .next()
            .is_some_and(|last| FREE_TEXT.iter().any(|name| last.to_lowercase().contains(name)))
    };
    let stray_at =
        start == 0 && end > 0 && rest[end..].split_once('@').is_some_and(|(before, _)| !is_free_text(before));
    match Url::parse(&format!("redis://{}host{}", &rest[..start], &rest[end..])) {
        Ok(url) if !stray_at && matches!(url.fragment(), None | Some("insecure")) => Ok((&rest[start..end], url)),
        _ => Err(Error::url("it is malformed; in a password, write / as %2F, ? as %3F and # as %23")),
    }
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>> {
    let address = |text: &str| {
        let url = Url::parse(&format!("redis://{}", text.trim())).ok()?;
        let host = match url.host()? {
            Host::Ipv6(ip) => ip.to_string(),
            host => host.to_string(),
        };
        Some(Address::Tcp(host, url.port().unwrap_or(default_port)))
    };
    let malformed =
        || Error::url("a host or port is missing or malformed; in a password, write / as %2F, ? as %3F and # as %23");
    hosts.split(',').map(|text| address(text).ok_or_else(malformed)).collect()
}

fn decoded(text: &str) -> Result<String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| Error::url("a %-escape in it is not UTF-8"))?.into_owned())
}
