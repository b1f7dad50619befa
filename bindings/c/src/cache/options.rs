//! Per-call options. They are only carried to the core, which parses and checks them.

use std::ffi::c_char;
use std::ptr;

use herdgate::{Dialect, Fetch, Options, Setting};

use crate::fetch::context::herdgate_fetch;
use crate::types::error::{Result, herdgate_status};
use crate::types::setting::{named_setting, text_setting};
use crate::types::slice::{array, c_str, herdgate_slice, texts};
use crate::types::versioned;

/// An option by its name, as text: `{"ttl", "5m"}`, or `{"max_memory", getenv("CACHE_SIZE")}`.
#[repr(C)]
pub struct herdgate_setting {
    name: *const c_char,
    value: *const c_char,
}

/// A cache's defaults, or the options of a view or a call. Begin with `herdgate_options_init`,
/// then assign the fields that you want. Durations are milliseconds.
#[repr(C)]
pub struct herdgate_options {
    /// Set by `herdgate_options_init`.
    size: usize,
    /// Set by `herdgate_options_init`.
    stamp: usize,
    /// How long a value is fresh. INFINITY is allowed; 0 only coalesces.
    ttl_ms: f64,
    /// Each stored life is shortened by up to this fraction.
    jitter: f64,
    /// How eagerly a busy key is refreshed before it expires; 0 for never.
    beta: f64,
    /// How long after `ttl` a value is served while one caller refreshes it.
    stale_ms: f64,
    /// How long after `ttl` a value is served if the fetch fails.
    stale_if_error_ms: f64,
    /// How long "not found" is stored.
    negative_ttl_ms: f64,
    /// The deadline of a fetch.
    timeout_ms: f64,
    /// How long a caller waits for another's fetch.
    wait_ms: f64,
    /// `true` lets the fetcher run outside its call, so it must own its user data.
    background: i64,
    /// "json" shares entries with Python and Node. The bytes are passed through either way.
    codec: *const c_char,
    /// Entries stored under another version are not read.
    version: *const c_char,
    /// For `herdgate_invalidate_tags`.
    tags: *const herdgate_slice,
    tag_count: usize,
    /// The fetch on whose behalf the call is made. Needed only outside the fetcher's own callback.
    parent: *const herdgate_fetch,
    /// Options by name, applied after the fields.
    settings: *const herdgate_setting,
    setting_count: usize,
    /// Which of the config's `origin_limits` a fetch counts against. NULL keeps the default.
    origin: *const c_char,
    /// The label under which calls are counted and can be paused. NULL keeps the default.
    name: *const c_char,
}

impl versioned::Versioned for herdgate_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, origin);
}

/// Marks every field as unset: `herdgate_options_init(&options, sizeof options)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_options_init(options: *mut herdgate_options, size: usize) -> herdgate_status {
    let unset = herdgate_options {
        size,
        stamp: versioned::STAMP,
        ttl_ms: UNSET_NUMBER,
        jitter: UNSET_NUMBER,
        beta: UNSET_NUMBER,
        stale_ms: UNSET_NUMBER,
        stale_if_error_ms: UNSET_NUMBER,
        negative_ttl_ms: UNSET_NUMBER,
        timeout_ms: UNSET_NUMBER,
        wait_ms: UNSET_NUMBER,
        background: UNSET_INTEGER,
        codec: unset_text(),
        version: unset_text(),
        tags: ptr::null(),
        tag_count: 0,
        parent: ptr::null(),
        settings: ptr::null(),
        setting_count: 0,
        origin: ptr::null(),
        name: ptr::null(),
    };
    // SAFETY: the header's contract.
    unsafe { versioned::write(options, size, unset) }
}

// Zero and NULL cannot mean "unset": a `ttl` of 0 has a meaning, and a NULL from `getenv` must be refused.
pub(crate) const UNSET_NUMBER: f64 = f64::MIN;
pub(crate) const UNSET_INTEGER: i64 = i64::MIN;
static UNSET_TEXT: c_char = 0;

pub(crate) fn unset_text() -> *const c_char {
    &raw const UNSET_TEXT
}

/// The options that the caller has set, by name.
#[derive(Default)]
pub(crate) struct Settings {
    pub named: Vec<(&'static str, Setting)>,
    by_text: Vec<(String, Setting)>,
    pub parent: Option<Fetch>,
}

impl Settings {
    /// # Safety
    /// `options` is NULL or follows the header's contract.
    pub(crate) unsafe fn of(options: *const herdgate_options) -> Result<Self> {
        let mut all = Self::default();
        if options.is_null() {
            return Ok(all);
        }
        // SAFETY: the caller's promise.
        let options = unsafe { versioned::read(options, "options") }?;
        all.number("ttl", options.ttl_ms);
        all.number("jitter", options.jitter);
        all.number("beta", options.beta);
        all.number("stale", options.stale_ms);
        all.number("stale_if_error", options.stale_if_error_ms);
        all.number("negative_ttl", options.negative_ttl_ms);
        all.number("timeout", options.timeout_ms);
        all.number("wait", options.wait_ms);
        if options.background != UNSET_INTEGER {
            let background = Setting::Bool(options.background != 0);
            all.named.push(("background", background));
        }
        // SAFETY: the caller's promise covers what the fields point to.
        unsafe {
            all.text("codec", options.codec)?;
            all.text("version", options.version)?;
            if !options.origin.is_null() {
                all.text("origin", options.origin)?;
            }
            if !options.name.is_null() {
                all.text("name", options.name)?;
            }
            if options.tag_count > 0 {
                let tags = texts(options.tags, options.tag_count, "tags")?;
                let tags = tags.into_iter().map(|tag| Setting::Text(tag.to_owned()));
                all.named.push(("tags", Setting::List(tags.collect())));
            }
            all.parent = options.parent.as_ref().map(|fetch| fetch.context.clone());
            all.extend(options.settings, options.setting_count)?;
        }
        Ok(all)
    }

    pub(crate) fn number(&mut self, name: &'static str, number: f64) {
        if number != UNSET_NUMBER {
            self.named.push((name, Setting::Number(number)));
        }
    }

    pub(crate) fn integer(&mut self, name: &'static str, integer: i64) {
        if integer != UNSET_INTEGER {
            self.number(name, integer as f64);
        }
    }

    /// # Safety
    /// `text` is NULL or a NUL-terminated string.
    pub(crate) unsafe fn text(&mut self, name: &'static str, text: *const c_char) -> Result<()> {
        if text != unset_text() {
            // SAFETY: the caller's promise.
            let text = unsafe { c_str(text) };
            self.named.push((name, text_setting(name, text)?));
        }
        Ok(())
    }

    /// # Safety
    /// The arguments follow the header's contract.
    pub(crate) unsafe fn extend(&mut self, settings: *const herdgate_setting, count: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        for setting in unsafe { array(settings, count, "settings") }? {
            // SAFETY: the caller's promise.
            let setting = unsafe { named_setting(setting.name, setting.value) }?;
            self.by_text.push(setting);
        }
        Ok(())
    }

    /// Hands each option to the core.
    pub(crate) fn apply<T>(self, mut set: impl FnMut(&str, Setting, Dialect) -> herdgate::Result<T>) -> Result<()> {
        for (name, setting) in self.named {
            set(name, setting, Dialect::C)?;
        }
        for (name, setting) in self.by_text {
            set(&name, setting, Dialect::C)?;
        }
        Ok(())
    }

    pub(crate) fn into_options(self) -> Result<Options> {
        let mut options = Options::new();
        self.apply(|name, setting, dialect| options.set(name, setting, dialect))?;
        Ok(options)
    }
}
