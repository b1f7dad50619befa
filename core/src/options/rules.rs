//! The options of a call, checked and laid over the cache's defaults.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::call::Options;
use super::fleet_limits::DEFAULT_ORIGIN;
use super::setting::endless_if_vast;
use crate::entry::Windows;
use crate::error::{Error, Result};
use crate::limits;
use crate::observe::{CallName, Labels, TagNames};
use crate::time::FOREVER;
use crate::validity::Tags;

const LONGEST_DEFAULT_NEGATIVE_TTL: Duration = Duration::from_secs(30);

/// The options that one call goes by: checked, with every default filled in.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub ttl: Duration,
    /// The greatest age that the call accepts: its own `ttl`, if it gave one.
    pub max_age: Duration,
    pub jitter: f64,
    pub beta: f64,
    pub windows: Windows,
    pub background: bool,
    pub timeout: Duration,
    pub direct: bool,
    pub inherit: bool,
    /// The call fetches even if there is a fresh entry.
    pub is_refresh: bool,
    pub origin: Arc<str>,
    pub name: CallName,
    pub labels: Labels,
    /// The cache is paused, so `ttl` has been set to 0.
    pub is_paused: bool,
    pub tags: Tags,
    /// The variant says which of a key's entries these calls read and write.
    pub variant: u64,
    /// Tickets are filed under this hash. Rules share it if the same entry is a hit under them at the same times.
    pub id: u64,
    negative_ttl: Option<Duration>,
    wait: Option<Duration>,
    codec: u64,
    version: u64,
    /// Tells apart calls that share a key but not a value; 0 for ordinary calls.
    distinction: u64,
}

impl Rules {
    pub fn for_cache(defaults: &Options) -> Result<Self> {
        let built_in = Self {
            ttl: Duration::from_secs(60),
            max_age: FOREVER,
            jitter: 0.1,
            beta: 1.0,
            windows: Windows::default(),
            background: false,
            timeout: Duration::from_secs(25),
            direct: false,
            inherit: true,
            is_refresh: false,
            origin: DEFAULT_ORIGIN.into(),
            name: CallName::other(),
            labels: Labels::default(),
            is_paused: false,
            tags: Tags::None,
            variant: 0,
            id: 0,
            negative_ttl: None,
            wait: None,
            codec: xxh3_64(b"bytes"),
            version: xxh3_64(b""),
            distinction: 0,
        };
        built_in.overlaid(defaults, FOREVER)
    }

    pub fn for_call(&self, options: &Options) -> Result<Self> {
        self.overlaid(options, options.ttl.map_or(self.max_age, endless_if_vast))
    }

    pub fn with_variant(&self, distinction: &[u8]) -> Self {
        Self { distinction: xxh3_64_with_seed(distinction, self.distinction), ..self.clone() }.identified()
    }

    pub fn for_refresh(&self) -> Self {
        Self { is_refresh: true, ..self.clone() }.identified()
    }

    /// Returns the variant of a call that has this codec, no `version` and no distinction.
    pub fn plain_variant(codec: &str) -> u64 {
        variant_of(xxh3_64(codec.as_bytes()), xxh3_64(b""))
    }

    /// Whether the calls cache HTTP responses.
    pub fn is_for_pages(&self) -> bool {
        self.codec == xxh3_64(crate::http::CODEC.as_bytes())
    }

    pub fn for_pause(&self) -> Self {
        Self { ttl: Duration::ZERO, negative_ttl: None, is_paused: true, ..self.clone() }
    }

    pub fn negative_ttl(&self) -> Duration {
        self.negative_ttl.unwrap_or(self.ttl.min(LONGEST_DEFAULT_NEGATIVE_TTL))
    }

    pub fn wait(&self) -> Duration {
        self.wait.unwrap_or(self.timeout)
    }

    fn overlaid(&self, given: &Options, max_age: Duration) -> Result<Self> {
        // The pattern has no `..`, so an option that is not used here does not compile.
        let &Options {
            ttl,
            jitter,
            beta,
            stale,
            stale_if_error,
            background,
            negative_ttl,
            timeout,
            wait,
            ref codec,
            ref version,
            direct,
            inherit,
            ref origin,
            ref name,
            ref tags,
        } = given;
        let duration = |given: Option<Duration>, default| given.map_or(default, endless_if_vast);
        let label = |given: &Option<String>, default| given.as_ref().map_or(default, |text| xxh3_64(text.as_bytes()));
        name.iter().try_for_each(|name| limits::check_name("name", name))?;
        let name = name.as_deref().map_or_else(|| self.name.clone(), |name| self.name.renamed(name));
        let mut tag_names = TagNames::of(tags);
        tag_names.add_those_of(&self.labels);
        let rules = Self {
            labels: Labels::new(&name, &tag_names),
            name,
            is_paused: false,
            ttl: duration(ttl, self.ttl),
            max_age,
            jitter: jitter.unwrap_or(self.jitter),
            beta: beta.unwrap_or(self.beta),
            windows: Windows {
                stale: duration(stale, self.windows.stale),
                stale_if_error: duration(stale_if_error, self.windows.stale_if_error),
            },
            background: background.unwrap_or(self.background),
            timeout: duration(timeout, self.timeout),
            direct: direct.unwrap_or(self.direct),
            inherit: inherit.unwrap_or(self.inherit),
            is_refresh: self.is_refresh,
            origin: origin.as_deref().map_or_else(|| self.origin.clone(), Arc::from),
            tags: self.tags.union(&Tags::parse(tags)?),
            variant: 0,
            id: 0,
            negative_ttl: negative_ttl.map(endless_if_vast).or(self.negative_ttl),
            wait: wait.map(endless_if_vast).or(self.wait),
            codec: label(codec, self.codec),
            version: label(version, self.version),
            distinction: self.distinction,
        };
        if rules.tags == Tags::Any {
            limits::check_tag_count(self.tags.hashes().len() + tags.len())?;
        }
        rules.check()?;
        Ok(rules.identified())
    }

    /// Fills in `variant` and `id`. The pattern has no `..`, so each new field must be hashed or passed over here.
    fn identified(self) -> Self {
        let Self {
            codec,
            version,
            distinction,
            ttl,
            max_age,
            beta,
            direct,
            is_refresh,
            ref name,
            ref tags,
            // These bear on fetching, storing and stale values, but not on whether an entry is a fresh hit.
            jitter: _,
            windows: _,
            background: _,
            timeout: _,
            inherit: _,
            origin: _,
            labels: _,
            is_paused: _,
            negative_ttl: _,
            wait: _,
            // These are the results.
            variant: _,
            id: _,
        } = self;
        let variant = variant_of(codec, version) ^ distinction;
        let mut id = std::hash::DefaultHasher::new();
        (variant, max_age, beta.to_bits(), direct, is_refresh, ttl.is_zero(), tags.hashes(), &name.text).hash(&mut id);
        Self { variant, id: id.finish(), ..self }
    }

    fn check(&self) -> Result<()> {
        let problem = if !(0.0..1.0).contains(&self.jitter) {
            format!("`jitter` is a fraction of the life, from 0 to below 1 (0.1 is 10%); got {}", self.jitter)
        } else if !(0.0..f64::INFINITY).contains(&self.beta) {
            format!("`beta` must be a finite number, 0 (no early refresh) or more; got {}", self.beta)
        } else if self.timeout.is_zero() || self.timeout == FOREVER {
            "`timeout` must be more than 0, and finite: every fetch has a deadline".to_owned()
        } else if self.wait() == FOREVER {
            "`wait` must be finite: every wait has a deadline".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::option(problem))
    }
}

fn variant_of(codec: u64, version: u64) -> u64 {
    xxh3_64_with_seed(&version.to_le_bytes(), codec)
}
