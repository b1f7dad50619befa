//! The options of a whole cache.

use std::sync::Arc;
use std::time::Duration;

use super::call::Options;
use super::credentials::{AskForLogin, Login, LoginRequest, LoginSource};
use super::fleet_limits::FleetLimits;
use super::rules::Rules;
use super::setting::{Given, Setting, endless_if_vast};
use super::table::option_table;
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::time::FOREVER;

/// A smaller `max_memory` was most likely meant as a number of entries or MB.
const LEAST_MEMORY: u64 = 1024;

option_table! {
    /// Describes a cache. It has no `Debug`, since it holds secrets.
    #[derive(Clone, Default)]
    pub struct Config {
        /// The URL of the Redis that the fleet shares. It requires a `namespace`.
        redis: String as &str = read_url,
        /// A file that holds the password for Redis. It is read at each login, and watched for changes.
        password_file: String as &str = Given::label,
        /// Keeps this application's keys apart from others' on the same Redis.
        namespace: String as &str = Given::label,
        /// Accepts a namespace that begins or ends with white space, which is otherwise taken for a pasting error.
        verbatim_namespace: bool = Given::switch,
        /// The size of the memory tier in bytes (64 MiB); 0 turns it off.
        max_memory: u64 = Given::size,
        /// A shorter life for entries in the memory tier.
        memory_ttl: Duration = Given::duration,
        /// The most fetches that run at once in this process (no limit).
        max_fetches: u64 = Given::count,
        /// How long a caller waits for a slot of `max_fetches` or `fleet_max_fetches` (1 s).
        queue_timeout: Duration = Given::duration,
        /// How long Redis may make no progress before calls go on without it (500 ms).
        redis_timeout: Duration = Given::duration,
        /// How far the replicas that fetchers read may lag (0). An entry that is fetched this soon after its
        /// invalidation lives only until that time is up.
        replica_lag: Duration = Given::duration,
        /// Puts each cached response's key in its `Cache-Status`, for `inspect`.
        show_key: bool = Given::switch,
    }
    custom {
        secret: Option<Vec<Vec<u8>>> = Self::read_secrets,
        fleet_max_fetches: FleetLimits = Self::read_fleet_limits,
        credentials: Option<AskForLogin> = refuse_credentials,
        defaults: Options,
    }
}

impl Config {
    /// A cache in memory only, with every default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Signs entries in Redis with the first secret given. Entries signed with later ones are read too.
    #[must_use]
    pub fn secret(mut self, secret: impl Into<Vec<u8>>) -> Self {
        self.secret.get_or_insert_default().push(secret.into());
        self
    }

    /// The most fetches that run at once in the whole fleet, whatever their `origin` (no limit).
    #[must_use]
    pub fn fleet_max_fetches(self, count: u64) -> Self {
        Self { fleet_max_fetches: FleetLimits::for_all(count), ..self }
    }

    /// The most fetches with this `origin` that run at once in the whole fleet. Calls that name none have "default".
    #[must_use]
    pub fn fleet_max_fetches_for(mut self, origin: &str, count: u64) -> Self {
        self.fleet_max_fetches.add(origin, count);
        self
    }

    /// Gets the login for Redis from `function`, such as an IAM or Entra token. It runs on a thread of its own: before
    /// the first connection, about once a minute, and after Redis has refused a login. Its error's text is logged.
    #[must_use]
    pub fn credentials<E: ToString>(self, function: impl Fn() -> Result<Login, E> + Send + Sync + 'static) -> Self {
        let function = Arc::new(function);
        self.credentials_on_request(move |request| {
            let function = function.clone();
            let answer = move || request.answer(function().map_err(|error| error.to_string()));
            // If no thread can start, the request is dropped and the cache asks again.
            drop(std::thread::Builder::new().name("herdgate-login".into()).spawn(answer));
        })
    }

    /// Gives [`credentials`](Self::credentials) to a binding, which calls its host's function in the host's way.
    /// `ask` runs on the cache's thread, in each process, so it must only pass the request on.
    #[must_use]
    pub fn credentials_on_request(self, ask: impl Fn(LoginRequest) + Send + Sync + 'static) -> Self {
        Self { credentials: Some(Arc::new(ask)), ..self }
    }

    /// The options of calls that do not give their own.
    #[must_use]
    pub fn defaults(self, defaults: Options) -> Self {
        Self { defaults, ..self }
    }

    fn read_fleet_limits(&mut self, given: &Given) -> Result<()> {
        FleetLimits::read(given).map(|limits| self.fleet_max_fetches = limits)
    }

    fn read_secrets(&mut self, given: &Given) -> Result<()> {
        self.secret = Some(given.items().iter().map(secret_bytes).collect::<Result<_>>()?);
        Ok(())
    }

    pub(crate) fn check(self) -> Result<(CheckedConfig, Rules)> {
        // The pattern has no `..`, so an option that is not used here does not compile.
        let Self {
            redis,
            namespace,
            verbatim_namespace,
            max_memory,
            memory_ttl,
            max_fetches,
            fleet_max_fetches,
            queue_timeout,
            redis_timeout,
            password_file,
            replica_lag,
            show_key,
            secret,
            credentials,
            defaults,
        } = self;
        for (name, text) in [("redis", &redis), ("namespace", &namespace), ("password_file", &password_file)] {
            if text.as_ref().is_some_and(|text| text.trim().is_empty()) {
                return Err(missing(name));
            }
        }
        if secret.as_ref().is_some_and(|secrets| secrets.is_empty() || secrets.iter().any(Vec::is_empty)) {
            return Err(missing("secret"));
        }
        if let Some(padded) = namespace.as_ref().filter(|name| name.trim() != *name)
            && verbatim_namespace != Some(true)
        {
            return Err(Error::option(format!(
                "the `namespace` {} begins or ends with white space, such as a pasted line break, so it is not the \
                 namespace {}; remove that, or keep it and its entries with the option `verbatim_namespace`",
                quoted(padded),
                quoted(padded.trim()),
            )));
        }
        let login_source = match (password_file, credentials) {
            (Some(_), Some(_)) => return Err(Error::option("give either `credentials` or `password_file`, not both")),
            (Some(path), None) => Some(LoginSource::PasswordFile(path.trim().to_owned())),
            (None, function) => function.map(LoginSource::Function),
        };
        let checked = CheckedConfig {
            redis,
            login_source,
            namespace: namespace.unwrap_or_default(),
            secrets: secret.unwrap_or_default(),
            max_memory: max_memory.unwrap_or(64 << 20),
            memory_ttl: memory_ttl.map_or(FOREVER, endless_if_vast),
            max_fetches,
            fleet_max_fetches,
            queue_timeout: queue_timeout.map_or(Duration::from_secs(1), endless_if_vast),
            redis_timeout: redis_timeout.map_or(Duration::from_millis(500), endless_if_vast),
            replica_lag: replica_lag.map_or(Duration::ZERO, endless_if_vast),
            show_key: show_key.unwrap_or(false),
        };
        checked.check()?;
        let rules = Rules::for_cache(&defaults)?;
        checked.fleet_max_fetches.check_origin(&rules.origin)?;
        Ok((checked, rules))
    }
}

/// A cache's own options: checked, with every default filled in.
pub(crate) struct CheckedConfig {
    pub redis: Option<String>,
    pub login_source: Option<LoginSource>,
    pub namespace: String,
    pub secrets: Vec<Vec<u8>>,
    pub max_memory: u64,
    pub memory_ttl: Duration,
    pub max_fetches: Option<u64>,
    pub fleet_max_fetches: FleetLimits,
    pub queue_timeout: Duration,
    pub redis_timeout: Duration,
    pub replica_lag: Duration,
    pub show_key: bool,
}

impl CheckedConfig {
    fn check(&self) -> Result<()> {
        limits::check_name("namespace", &self.namespace)?;
        self.fleet_max_fetches.check()?;
        let problem = if (1..LEAST_MEMORY).contains(&self.max_memory) {
            "`max_memory` is in bytes: give at least 1024, text such as \"64MiB\", or 0 to turn the memory tier off"
        } else if self.max_fetches == Some(0) {
            "`max_fetches` must be at least 1; leave it out for no limit"
        } else if self.queue_timeout == FOREVER {
            "`queue_timeout` must be finite: every wait has a deadline"
        } else if self.replica_lag == FOREVER {
            "`replica_lag` must be finite"
        } else if self.redis_timeout < Duration::from_millis(1) || self.redis_timeout == FOREVER {
            "`redis_timeout` must be at least 1 ms, and finite"
        } else {
            return Ok(());
        };
        Err(Error::option(problem))
    }
}

pub(super) fn missing(name: &str) -> Error {
    Error::option(format!(
        "`{name}` was given but is empty; is an environment variable missing? Set it, or leave the option out"
    ))
}

fn read_url(given: &Given) -> Result<String> {
    match &given.value {
        Setting::Text(url) => Ok(url.clone()),
        _ => Err(given.refuse("a URL such as \"redis://127.0.0.1:6379\"")),
    }
}

/// A binding takes a function out of the options itself, so only something else arrives here.
fn refuse_credentials(_: &mut Config, given: &Given) -> Result<()> {
    // The value is not repeated, since it may be a password.
    Err(Error::option(format!("`{}` must be a function that returns a user name and a password", given.name)))
}

fn secret_bytes(secret: &Setting) -> Result<Vec<u8>> {
    match secret {
        Setting::Text(text) => Ok(text.clone().into_bytes()),
        Setting::Bytes(bytes) => Ok(bytes.clone()),
        _ => Err(Error::option("`secret` must be text or bytes, or a list of them with the current secret first")),
    }
}
