//! The options of a call, as users give them.

use std::time::Duration;

use super::setting::Given;
use super::table::option_table;
use crate::error::Result;

option_table! {
    /// Options for some calls ([`Cache::with`](crate::Cache::with)), or a cache's defaults.
    #[derive(Clone, Debug, Default)]
    pub struct Options {
        /// How long a value is fresh (60 s), and when given per call, the greatest age accepted.
        /// [`FOREVER`](crate::FOREVER) is allowed; zero only coalesces, within the process.
        ttl: Duration = Given::duration,
        /// Each stored life is shortened by up to this fraction (0.1).
        jitter: f64 = Given::number,
        /// How eagerly a busy key is refreshed before it expires (1.0); 0 turns that off.
        beta: f64 = Given::number,
        /// How long after `ttl` a value is served while one caller refreshes it (0).
        stale: Duration = Given::duration,
        /// How long after `ttl` a value is served if its fetch fails (0).
        stale_if_error: Duration = Given::duration,
        /// Whether a fetcher may run outside its caller's call (false).
        background: bool = Given::switch,
        /// The life of "not found" (`ttl`, but 30 s at most).
        negative_ttl: Duration = Given::duration,
        /// The deadline of a fetch (25 s).
        timeout: Duration = Given::duration,
        /// How long a caller waits for a fetch that it does not run itself (`timeout`).
        wait: Duration = Given::duration,
        /// The name of the values' encoding ("bytes"). "json" shares entries with other languages.
        codec: String as &str = Given::label,
        /// Entries of different versions live side by side, and are invalidated together.
        version: String as &str = Given::label,
        /// Makes plain operations as consistent as Redis itself, for sessions and locks: no memory
        /// tier, jitter or queue, and an error when Redis does not confirm (false).
        direct: bool = Given::switch,
        /// Whether an entry ends with the keys that its fetcher reads, and lives no longer than their
        /// `ttl` (true). Their tags and privacy pass up either way.
        inherit: bool = Given::switch,
        /// Which limit of `fleet_max_fetches` a fetch counts against ("default").
        origin: String as &str = Given::label,
        /// The label under which the calls are counted and can be paused ("other").
        name: String as &str = Given::label,
    }
    custom {
        tags: Vec<String> = Self::read_tags,
    }
}

impl Options {
    /// No option given.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds tags, by which entries can be invalidated.
    #[must_use]
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tags.extend(tags.into_iter().map(Into::into));
        self
    }

    fn read_tags(&mut self, given: &Given) -> Result<()> {
        self.tags.extend(given.texts()?);
        Ok(())
    }
}
