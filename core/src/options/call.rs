use std::time::Duration;

use super::config::CACHE_NAMES;
use super::{Dialect, Given, Setting};
use crate::error::{Error, Result};

pub(super) const CALL_NAMES: &[&str] = &[
    "ttl",
    "jitter",
    "beta",
    "stale",
    "stale_if_error",
    "background",
    "negative_ttl",
    "timeout",
    "wait",
    "codec",
    "version",
    "tags",
    "direct",
    "inherit",
];

/// Options for some calls ([`Cache::with`](crate::Cache::with)), or a cache's defaults.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(super) ttl: Option<Duration>,
    pub(super) jitter: Option<f64>,
    pub(super) beta: Option<f64>,
    pub(super) stale: Option<Duration>,
    pub(super) stale_if_error: Option<Duration>,
    pub(super) background: Option<bool>,
    pub(super) negative_ttl: Option<Duration>,
    pub(super) timeout: Option<Duration>,
    pub(super) wait: Option<Duration>,
    pub(super) codec: Option<String>,
    pub(super) version: Option<String>,
    pub(super) direct: Option<bool>,
    pub(super) inherit: Option<bool>,
    pub(super) tags: Vec<String>,
}

impl Options {
    /// No option given.
    pub fn new() -> Self {
        Self::default()
    }

    builders! {
        /// How long a value is fresh (60 s), and when given per call, the greatest age accepted.
        /// [`FOREVER`](crate::FOREVER) is allowed; zero only coalesces, within the process.
        ttl: Duration,
        /// Each stored life is shortened by up to this fraction (0.1).
        jitter: f64,
        /// How eagerly a busy key is refreshed before it expires (1.0); 0 turns that off.
        beta: f64,
        /// How long after `ttl` a value is served while one caller refreshes it (0).
        stale: Duration,
        /// How long after `ttl` a value is served if its fetch fails (0).
        stale_if_error: Duration,
        /// Whether a fetcher may run outside its caller's call (false).
        background: bool,
        /// The life of "not found" (`ttl`, but 30 s at most).
        negative_ttl: Duration,
        /// The deadline of a fetch (25 s).
        timeout: Duration,
        /// How long a caller waits for a fetch that it does not run itself (`timeout`).
        wait: Duration,
        /// The name of the values' encoding ("bytes"). "json" shares entries with other languages.
        codec: &str,
        /// Entries of different versions live side by side, and are invalidated together.
        version: &str,
        /// Makes plain operations as consistent as Redis itself, for sessions and locks: no memory
        /// tier, jitter or queue, and an error when Redis does not confirm (false).
        direct: bool,
        /// Whether an entry ends with the keys that its fetcher reads, and lives no longer than their
        /// `ttl` (true). Their tags and privacy pass up either way.
        inherit: bool,
    }

    /// Adds tags, by which entries can be invalidated.
    #[must_use]
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tags.extend(tags.into_iter().map(Into::into));
        self
    }

    /// Sets an option by the name, and from the value, that a host gave.
    pub fn set(&mut self, name: &str, value: Setting, dialect: Dialect) -> Result<()> {
        match dialect.find(name, &[CALL_NAMES], binding_names(dialect)) {
            Ok(name) => self.read(&Given { name, value, dialect }),
            Err(_) if dialect.find(name, &[CACHE_NAMES], &[]).is_ok() => {
                Err(Error::option(format!("`{name}` belongs to the whole cache; give it when you make the cache")))
            }
            Err(unknown) => Err(unknown),
        }
    }

    pub(super) fn read(&mut self, given: &Given) -> Result<()> {
        match given.name {
            // Other caches read this as "forever", and others again as "the default".
            "ttl" if given.value == Setting::Null => {
                return Err(given.refuse("a duration (infinity for no expiry), or left out for the default"));
            }
            _ if given.value == Setting::Null => {}
            "ttl" => self.ttl = Some(given.duration()?),
            "jitter" => self.jitter = Some(given.number()?),
            "beta" => self.beta = Some(given.number()?),
            "stale" => self.stale = Some(given.duration()?),
            "stale_if_error" => self.stale_if_error = Some(given.duration()?),
            "background" => self.background = Some(given.switch()?),
            "negative_ttl" => self.negative_ttl = Some(given.duration()?),
            "timeout" => self.timeout = Some(given.duration()?),
            "wait" => self.wait = Some(given.duration()?),
            "codec" => self.codec = Some(given.label()?),
            "version" => self.version = Some(given.label()?),
            "direct" => self.direct = Some(given.switch()?),
            "inherit" => self.inherit = Some(given.switch()?),
            _ => self.tags.extend(given.texts()?),
        }
        Ok(())
    }
}

/// The options that a binding takes out before the rest reach the core.
pub(super) fn binding_names(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Python => &["share", "types"],
        Dialect::Node => &["share", "types", "signal"],
        Dialect::Rust | Dialect::C => &[],
    }
}
