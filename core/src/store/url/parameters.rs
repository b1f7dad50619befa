//! Reads the parameters of a Redis URL, which other clients in the application may share.

use super::tls::TlsOptions;
use crate::error::{Error, Result, quoted};
use crate::options::{Login, parse_switch};

pub(super) const KNOWN: &str = "db, username, password, sentinel_username, sentinel_password, family, ssl, \
    ssl_ca_certs, ssl_ca_path, ssl_ca_data, ssl_certfile, ssl_keyfile, ssl_cert_reqs, ssl_check_hostname and \
    ssl_min_version";

/// A parameter with one of these in its name tunes another client: redis-py, Celery, ioredis, go-redis, Lettuce or
/// the like. None changes which server is reached, or how safely.
const TUNING: &[&str] = &[
    "backoff",
    "buffer",
    "clientname",
    "connection",
    "conns",
    "decode",
    "encoding",
    "healthcheck",
    "idle",
    "keepalive",
    "lazyconnect",
    "libname",
    "library",
    "libversion",
    "lifetime",
    "nodelay",
    "offlinequeue",
    "persistent",
    "pipelining",
    "pool",
    "prefix",
    "protocol",
    "readonly",
    "readycheck",
    "reconnect",
    "redirects",
    "resubscribe",
    "retries",
    "retry",
    "routeby",
    "routerandomly",
    "socketread",
    "timeout",
];
/// A parameter with one of these in its name bears on security, and is never ignored.
const SECURITY: &[&str] = &["auth", "cert", "class", "credential", "pass", "secure", "ssl", "tls", "token", "verif"];

#[derive(Default)]
pub(super) struct Parameters {
    pub database: u32,
    pub login: Login,
    pub sentinel_login: Login,
    /// This is 4 or 6 to use only that IP version, and else 0.
    pub family: u8,
    pub tls: TlsOptions,
}

impl Parameters {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |wanted: &str| Error::url(format!("{} must be {wanted}", quoted(name)));
        let switch = || parse_switch(value).ok_or_else(|| invalid("true or false"));
        let (tls, text) = (&mut self.tls, value.to_owned());
        // Clients spell the same parameter in snake case and in camel case.
        let plain_name = name.to_lowercase().replace(['_', '-'], "");
        let mentions = |parts: &[&str]| parts.iter().any(|part| plain_name.contains(part));
        match plain_name.as_str() {
            "db" | "database" | "virtualhost" => {
                self.database = value.parse().map_err(|_| Error::url("its database must be a number"))?;
            }
            "username" => self.login.username = text,
            "password" => self.login.password = text,
            "sentinelusername" => self.sentinel_login.username = text,
            "sentinelpassword" => self.sentinel_login.password = text,
            "family" => {
                self.family =
                    value.parse().ok().filter(|it| [0, 4, 6].contains(it)).ok_or_else(|| invalid("0, 4 or 6"))?;
            }
            "ssl" | "tls" if tls.wanted && !switch()? => return Err(invalid("true with rediss://")),
            "ssl" | "tls" => tls.wanted = switch()?,
            "sslcacerts" => tls.ca_file = Some(text),
            "sslcapath" => tls.ca_folder = Some(text),
            "sslcadata" => tls.ca_text = Some(text),
            "sslcertfile" => tls.certificate_file = Some(text),
            "sslkeyfile" => tls.key_file = Some(text),
            "sslcheckhostname" => tls.any_name = !switch()?,
            "skipverify" => tls.any_certificate = switch()?,
            "sslcertreqs" | "verifypeer" => match value.to_lowercase().rsplit(['_', '.']).next().unwrap_or_default() {
                "none" | "0" => tls.any_certificate = true,
                "optional" | "required" | "full" | "1" | "2" => tls.any_certificate = false,
                "ca" => (tls.any_certificate, tls.any_name) = (false, true),
                _ => return Err(invalid("required or none")),
            },
            // The numbers are those of Python's `ssl.TLSVersion`.
            "sslminversion" => match value.to_lowercase().replace('_', ".").trim_start_matches("tlsv") {
                "1.2" | "771" => tls.only_tls_1_3 = false,
                "1.3" | "772" => tls.only_tls_1_3 = true,
                _ => return Err(invalid("1.2 or 1.3")),
            },
            _ if mentions(TUNING) && !mentions(SECURITY) => {}
            _ => {
                return Err(Error::url(format!(
                    "herdgate cannot honour the parameter {}; it knows {KNOWN}",
                    quoted(name)
                )));
            }
        }
        Ok(())
    }
}
