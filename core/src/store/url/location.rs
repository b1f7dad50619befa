//! Takes a Redis URL apart.

use percent_encoding::percent_decode_str;
use redis::RedisConnectionInfo;
use url::{Host, Url};

use super::address::Address;
use super::tls::{Tls, TlsOptions};
use crate::error::{Error, Result, quoted};
use crate::options::parse_switch;

const FORMS: &str = "redis://host:6379/0, rediss://host (TLS), unix:///path/redis.sock, redis+cluster://host1,host2, \
                     redis+sentinel://host1,host2/service/0 or memory://";
const PARAMETERS: &str = "db, username, password, sentinel_username, sentinel_password, family, ssl, ssl_ca_certs, \
                          ssl_ca_data, ssl_certfile, ssl_keyfile, ssl_cert_reqs and ssl_check_hostname";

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
    pub login: RedisConnectionInfo,
    pub sentinel_login: RedisConnectionInfo,
    /// 4 or 6 to use only that IP version, else 0.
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
        let anonymous = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut location =
            Self { topology, seeds, login: anonymous.clone(), sentinel_login: anonymous, family: 0, tls: None };
        let mut tls = TlsOptions { wanted: secure, ..TlsOptions::default() };
        let in_place = [
            ("username", decoded(url.username())?),
            ("password", decoded(url.password().unwrap_or_default())?),
            ("db", segments.join("/")),
        ];
        for (name, value) in in_place.iter().filter(|(_, value)| !value.is_empty()) {
            location.set(name, value, &mut tls)?;
        }
        let mut follows_password = false;
        for (name, value) in url.query_pairs() {
            // What is not understood after a password may be its tail, so it is not repeated.
            location.set(&name, &value, &mut tls).map_err(|error| match follows_password {
                true => Error::url(format!("a parameter after the password is wrong; in a password, write & as %26. herdgate knows {PARAMETERS}")),
                false => error,
            })?;
            follows_password |= name.to_lowercase().ends_with("password");
        }
        if location.topology == Topology::Cluster && location.login.db() != 0 {
            return Err(Error::url("a cluster has only database 0; keep applications apart with `namespace`"));
        }
        if tls.wanted && kind == "unix" {
            return Err(Error::url("a unix socket has no TLS"));
        }
        location.tls = tls.build()?;
        Ok(Some(location))
    }

    pub fn allows(&self, ip: &std::net::SocketAddr) -> bool {
        self.family == 0 || ip.is_ipv4() == (self.family == 4)
    }

    fn set(&mut self, name: &str, value: &str, tls: &mut TlsOptions) -> Result<()> {
        let senseless = |wanted: &str| Error::url(format!("`{name}` must be {wanted}"));
        let switch = || parse_switch(value).ok_or_else(|| senseless("true or false"));
        let (login, sentinel_login) = (self.login.clone(), self.sentinel_login.clone());
        match name {
            "db" => {
                self.login =
                    login.set_db(value.parse::<u32>().map_err(|_| Error::url("its database must be a number"))?.into())
            }
            "username" => self.login = login.set_username(value),
            "password" => self.login = login.set_password(value),
            "sentinel_username" | "sentinelUsername" => self.sentinel_login = sentinel_login.set_username(value),
            "sentinel_password" | "sentinelPassword" => self.sentinel_login = sentinel_login.set_password(value),
            "family" => {
                self.family = value
                    .parse()
                    .ok()
                    .filter(|family| [0, 4, 6].contains(family))
                    .ok_or_else(|| senseless("0, 4 or 6"))?
            }
            "ssl" | "tls" if tls.wanted && !switch()? => return Err(senseless("true with rediss://")),
            "ssl" | "tls" => tls.wanted = switch()?,
            "ssl_ca_certs" => tls.ca_file = Some(value.to_owned()),
            "ssl_ca_data" => tls.ca_text = Some(value.to_owned()),
            "ssl_certfile" => tls.certificate_file = Some(value.to_owned()),
            "ssl_keyfile" => tls.key_file = Some(value.to_owned()),
            "ssl_check_hostname" => tls.any_name = !switch()?,
            "ssl_cert_reqs" => match value.to_lowercase().trim_start_matches("cert_") {
                "none" => tls.any_certificate = true,
                "optional" | "required" => tls.any_certificate = false,
                _ => return Err(senseless("required or none")),
            },
            _ if name.to_lowercase().contains("timeout") => {
                return Err(Error::url(format!(
                    "herdgate cannot honour {}; use the option `redis_timeout`",
                    quoted(name)
                )));
            }
            _ => {
                return Err(Error::url(format!(
                    "herdgate cannot honour the parameter {}; it knows {PARAMETERS}",
                    quoted(name)
                )));
            }
        }
        Ok(())
    }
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
        Ok(url) if !stray_at && url.fragment().is_none() => Ok((&rest[start..end], url)),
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
