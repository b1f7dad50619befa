//! The options that belong to a whole cache.

use std::ffi::c_char;
use std::mem::offset_of;
use std::ptr;

use herdgate::{Config, Setting};

use crate::cache::options::{Settings, UNSET_INTEGER, UNSET_NUMBER, herdgate_options, herdgate_setting, unset_text};
use crate::host::credentials::herdgate_credentials;
use crate::host::logs::herdgate_logger;
use crate::types::error::{Result, herdgate_status, required};
use crate::types::setting::text_setting;
use crate::types::slice::{array, c_str};
use crate::types::versioned;

/// The options of a whole cache. Begin with `herdgate_config_init`, then assign the fields that you
/// want. A string that you set to NULL is refused, so that a missing environment variable is noticed.
#[repr(C)]
pub struct herdgate_config {
    /// Set by `herdgate_config_init`.
    size: usize,
    /// Set by `herdgate_config_init`.
    stamp: usize,
    /// The URL of Redis. Left unset, the cache is memory only.
    redis: *const c_char,
    /// Keeps applications apart on one Redis. Required with `redis`.
    namespace_: *const c_char,
    /// Signs what is stored in Redis.
    secret: *const c_char,
    /// Earlier secrets, still accepted on reads.
    fallback_secrets: *const *const c_char,
    fallback_secret_count: usize,
    /// The memory tier's size in bytes; 0 turns it off.
    max_memory: i64,
    /// A shorter life in the memory tier.
    memory_ttl_ms: f64,
    /// How many fetches may run at once in this process.
    max_fetches: i64,
    /// How long a caller waits for a slot of `max_fetches` or `fleet_max_fetches`.
    queue_timeout_ms: f64,
    /// How long Redis may make no progress before the cache goes on without it.
    redis_timeout_ms: f64,
    /// `herdgate_cache_new` takes it over, even if it fails. Without one, warnings and errors go to stderr.
    logger: herdgate_logger,
    /// Options of either struct by name, applied after the fields.
    settings: *const herdgate_setting,
    setting_count: usize,
    /// `herdgate_cache_new` takes it over, even if it fails. For a password in a file, give the setting
    /// `password_file`.
    credentials: herdgate_credentials,
    /// How many fetches may run at once in the whole fleet. Beside `origin_limits`, only those of "default" count.
    fleet_max_fetches: i64,
    /// The fleet's limit for each named origin.
    origin_limits: *const herdgate_origin_limit,
    origin_limit_count: usize,
    /// How far the replicas that fetchers read may lag. An entry that is fetched this soon after its
    /// invalidation lives only until that time is up.
    replica_lag_ms: f64,
}

/// How many fetches with this `origin` may run at once in the whole fleet.
#[repr(C)]
pub struct herdgate_origin_limit {
    origin: *const c_char,
    max_fetches: i64,
}

impl versioned::Versioned for herdgate_config {
    const FIRST_SIZE: usize = offset_of!(Self, credentials);
}

/// Marks every field as unset: `herdgate_config_init(&config, sizeof config)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_config_init(config: *mut herdgate_config, size: usize) -> herdgate_status {
    let unset = herdgate_config { size, ..herdgate_config::unset() };
    // SAFETY: the header's contract.
    unsafe { versioned::write(config, size, unset) }
}

/// # Safety
/// Each argument is NULL or follows the header's contract.
pub(crate) unsafe fn read(
    config: *const herdgate_config,
    defaults: *const herdgate_options,
) -> Result<(Config, herdgate_logger, herdgate_credentials)> {
    let given = match config.is_null() {
        true => herdgate_config::unset(),
        // SAFETY: the caller's promise.
        false => unsafe { versioned::read(config, "config") }?,
    };
    // SAFETY: the caller's promise.
    let mut all = unsafe { Settings::of(defaults) }?;
    all.integer("max_memory", given.max_memory);
    all.number("memory_ttl", given.memory_ttl_ms);
    all.integer("max_fetches", given.max_fetches);
    all.number("queue_timeout", given.queue_timeout_ms);
    all.number("redis_timeout", given.redis_timeout_ms);
    all.number("replica_lag", given.replica_lag_ms);
    // SAFETY: the caller's promise covers what the fields point to.
    unsafe {
        all.text("redis", given.redis)?;
        all.text("namespace", given.namespace_)?;
        let count = given.fallback_secret_count;
        match array(given.fallback_secrets, count, "fallback_secrets")? {
            [] => all.text("secret", given.secret)?,
            fallbacks => {
                let secrets = [&given.secret].into_iter().chain(fallbacks);
                let secrets = secrets.map(|&secret| text_setting("secret", c_str(secret)));
                let secrets = Setting::List(secrets.collect::<Result<_>>()?);
                all.named.push(("secret", secrets));
            }
        }
        given.read_fleet_limits(&mut all)?;
        all.extend(given.settings, given.setting_count)?;
    }
    let mut config = Config::new();
    all.apply(|name, setting, dialect| config.set(name, setting, dialect))?;
    Ok((config, given.logger, given.credentials))
}

impl herdgate_config {
    /// # Safety
    /// `origin_limits` follows the header's contract.
    unsafe fn read_fleet_limits(&self, all: &mut Settings) -> Result<()> {
        // An older header's struct ends before the field, whose zero would be refused.
        let has_field = self.size > offset_of!(Self, fleet_max_fetches);
        let overall = if has_field { self.fleet_max_fetches } else { UNSET_INTEGER };
        if self.origin_limit_count == 0 {
            all.integer("fleet_max_fetches", overall);
            return Ok(());
        }
        let pair = |origin: &str, count: i64| (origin.to_owned(), Setting::Number(count as f64));
        let mut pairs = Vec::from_iter((overall != UNSET_INTEGER).then(|| pair("default", overall)));
        // SAFETY: the caller's promise.
        for limit in unsafe { array(self.origin_limits, self.origin_limit_count, "origin_limits") }? {
            // SAFETY: the caller's promise.
            let origin = required(unsafe { c_str(limit.origin) }, "origin")?;
            pairs.push(pair(&origin.to_string_lossy(), limit.max_fetches));
        }
        all.named.push(("fleet_max_fetches", Setting::Map(pairs)));
        Ok(())
    }

    fn unset() -> Self {
        Self {
            size: size_of::<Self>(),
            stamp: versioned::STAMP,
            redis: unset_text(),
            namespace_: unset_text(),
            secret: unset_text(),
            fallback_secrets: ptr::null(),
            fallback_secret_count: 0,
            max_memory: UNSET_INTEGER,
            memory_ttl_ms: UNSET_NUMBER,
            max_fetches: UNSET_INTEGER,
            queue_timeout_ms: UNSET_NUMBER,
            redis_timeout_ms: UNSET_NUMBER,
            logger: herdgate_logger::none(),
            settings: ptr::null(),
            setting_count: 0,
            credentials: herdgate_credentials::none(),
            fleet_max_fetches: UNSET_INTEGER,
            origin_limits: ptr::null(),
            origin_limit_count: 0,
            replica_lag_ms: UNSET_NUMBER,
        }
    }
}
