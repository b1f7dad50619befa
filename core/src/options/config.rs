use std::time::Duration;

use super::call::{CALL_NAMES, binding_names};
use super::{Dialect, Given, Options, Rules, Setting, endless_if_vast};
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::time::FOREVER;

pub(super) const CACHE_NAMES: &[&str] = &[
    "redis",
    "namespace",
    "verbatim_namespace",
    "secret",
    "max_memory",
    "memory_ttl",
    "max_fetches",
    "queue_timeout",
    "redis_timeout",
];

/// Less room than this holds next to nothing, and was most likely meant as a number of entries or MB.
const LEAST_MEMORY: u64 = 1024;

/// How to make a cache. It has no `Debug`, since it holds secrets.
#[derive(Clone, Default)]
pub struct Config {
    redis: Option<String>,
    namespace: Option<String>,
    verbatim_namespace: Option<bool>,
    secrets: Option<Vec<Vec<u8>>>,
    max_memory: Option<u64>,
    memory_ttl: Option<Duration>,
    max_fetches: Option<u64>,
    queue_timeout: Option<Duration>,
    redis_timeout: Option<Duration>,
    defaults: Options,
}

impl Config {
    /// A cache in memory only, with every default.
    pub fn new() -> Self {
        Self::default()
    }

    builders! {
        /// The URL of the Redis that the fleet shares. It requires a `namespace`.
        redis: &str,
        /// Keeps this application's keys apart from others' on the same Redis.
        namespace: &str,
        /// Accepts a namespace that begins or ends with white space, which is otherwise taken for a pasting error.
        verbatim_namespace: bool,
        /// The size of the memory tier in bytes (64 MiB); 0 turns it off.
        max_memory: u64,
        /// A shorter life for entries in the memory tier.
        memory_ttl: Duration,
        /// The most fetches that run at once in this process (no limit).
        max_fetches: u64,
        /// How long a caller waits for one of those slots (1 s).
        queue_timeout: Duration,
        /// How long Redis may make no progress before calls go on without it (500 ms).
        redis_timeout: Duration,
    }

    /// Signs entries in Redis with the first secret given. Entries signed with later ones are read too.
    #[must_use]
    pub fn secret(mut self, secret: impl Into<Vec<u8>>) -> Self {
        self.secrets.get_or_insert_default().push(secret.into());
        self
    }

    /// The options of calls that do not give their own.
    #[must_use]
    pub fn defaults(self, defaults: Options) -> Self {
        Self { defaults, ..self }
    }

    /// Sets an option or a default by the name, and from the value, that a host gave.
    pub fn set(&mut self, name: &str, value: Setting, dialect: Dialect) -> Result<()> {
        let of_calls = binding_names(dialect);
        let of_binding = of_calls.strip_suffix(&["signal"]).unwrap_or(of_calls);
        let name = dialect.find(name, &[CACHE_NAMES, CALL_NAMES], of_binding)?;
        let given = Given { name, value, dialect };
        match (name, &given.value) {
            ("redis" | "namespace" | "secret", Setting::Null) => return Err(missing(name)),
            ("redis", Setting::Text(url)) => self.redis = Some(url.clone()),
            ("redis", _) => return Err(given.refuse("a URL such as \"redis://127.0.0.1:6379\"")),
            ("namespace", _) => self.namespace = Some(given.label()?),
            ("secret", _) => self.secrets = Some(given.items().iter().map(secret_bytes).collect::<Result<_>>()?),
            _ if CALL_NAMES.contains(&name) => self.defaults.read(&given)?,
            (_, Setting::Null) => {}
            ("verbatim_namespace", _) => self.verbatim_namespace = Some(given.switch()?),
            ("max_memory", _) => self.max_memory = Some(given.size()?),
            ("memory_ttl", _) => self.memory_ttl = Some(given.duration()?),
            ("max_fetches", _) => self.max_fetches = Some(given.count()?),
            ("queue_timeout", _) => self.queue_timeout = Some(given.duration()?),
            _ => self.redis_timeout = Some(given.duration()?),
        }
        Ok(())
    }

    pub(crate) fn check(self) -> Result<(CheckedConfig, Rules)> {
        for (name, text) in [("redis", &self.redis), ("namespace", &self.namespace)] {
            if text.as_ref().is_some_and(|text| text.trim().is_empty()) {
                return Err(missing(name));
            }
        }
        if self.secrets.as_ref().is_some_and(|secrets| secrets.is_empty() || secrets.iter().any(Vec::is_empty)) {
            return Err(missing("secret"));
        }
        if let Some(padded) = self.namespace.as_ref().filter(|name| name.trim() != *name)
            && self.verbatim_namespace != Some(true)
        {
            return Err(Error::option(format!(
                "the `namespace` {} begins or ends with white space, such as a pasted line break, so it is not the \
                 namespace {}; remove that, or keep it and its entries with the option `verbatim_namespace`",
                quoted(padded),
                quoted(padded.trim()),
            )));
        }
        let setup = CheckedConfig {
            redis: self.redis,
            namespace: self.namespace.unwrap_or_default(),
            secrets: self.secrets.unwrap_or_default(),
            max_memory: self.max_memory.unwrap_or(64 << 20),
            memory_ttl: self.memory_ttl.map_or(FOREVER, endless_if_vast),
            max_fetches: self.max_fetches,
            queue_timeout: self.queue_timeout.map_or(Duration::from_secs(1), endless_if_vast),
            redis_timeout: self.redis_timeout.map_or(Duration::from_millis(500), endless_if_vast),
        };
        setup.check()?;
        Ok((setup, Rules::for_cache(&self.defaults)?))
    }
}

/// A cache's own options: checked, with every default filled in.
pub(crate) struct CheckedConfig {
    pub redis: Option<String>,
    pub namespace: String,
    pub secrets: Vec<Vec<u8>>,
    pub max_memory: u64,
    pub memory_ttl: Duration,
    pub max_fetches: Option<u64>,
    pub queue_timeout: Duration,
    pub redis_timeout: Duration,
}

impl CheckedConfig {
    fn check(&self) -> Result<()> {
        limits::check_name("namespace", &self.namespace)?;
        let problem = if (1..LEAST_MEMORY).contains(&self.max_memory) {
            "`max_memory` is in bytes: give at least 1024, text such as \"64MiB\", or 0 to turn the memory tier off"
        } else if self.max_fetches == Some(0) {
            "`max_fetches` must be at least 1; leave it out for no limit"
        } else if self.queue_timeout == FOREVER {
            "`queue_timeout` must be finite: every wait has a deadline"
        } else if self.redis_timeout < Duration::from_millis(1) || self.redis_timeout == FOREVER {
            "`redis_timeout` must be at least 1 ms, and finite"
        } else {
            return Ok(());
        };
        Err(Error::option(problem))
    }
}

fn missing(name: &str) -> Error {
    Error::option(format!(
        "`{name}` was given but is empty; is an environment variable missing? Set it, or leave the option out"
    ))
}

fn secret_bytes(secret: &Setting) -> Result<Vec<u8>> {
    match secret {
        Setting::Text(text) => Ok(text.clone().into_bytes()),
        Setting::Bytes(bytes) => Ok(bytes.clone()),
        _ => Err(Error::option("`secret` must be text or bytes, or a list of them with the current secret first")),
    }
}
