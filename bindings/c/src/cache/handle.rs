//! Making, viewing, closing and freeing a cache.

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::sync::Arc;

use herdgate::{Cache, Environment, Fetch, PerProcess};

use crate::cache::config::{self, herdgate_config};
use crate::cache::options::{Settings, herdgate_options};
use crate::host::credentials::herdgate_credentials;
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::host::jobs::Jobs;
use crate::host::logs::Logs;
use crate::types::error::{Result, herdgate_error, herdgate_status, or_default, output, report, required};
use crate::types::outcome::herdgate_completion;

/// A cache, or a view of one with other options.
pub struct herdgate_cache {
    pub(crate) view: View,
    owner: Arc<Owner>,
}

/// Makes a cache. It does not wait for Redis. `config` and `defaults` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_cache_new(
    config: *const herdgate_config,
    defaults: *const herdgate_options,
    cache: Option<&mut MaybeUninit<Box<herdgate_cache>>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        // SAFETY: the header's contract.
        let (mut config, logger, credentials) = unsafe { config::read(config, defaults) }?;
        let place = required(cache, "&cache")?;
        let jobs = Arc::new(PerProcess::new());
        let credentials = Arc::new(credentials);
        if credentials.get.is_some() {
            config =
                config.credentials_on_request(herdgate_credentials::asker(Arc::downgrade(&credentials), jobs.clone()));
        }
        let logs = Logs::new(logger);
        let notify = logs.notifier(jobs.clone());
        let environment = Environment { on_log: Some(notify.clone()), ..Environment::default() };
        let core = Cache::with_environment(config, environment)?;
        logs.cache.get_or_init(|| core.clone());
        if core.has_logs() {
            notify();
        }
        let owner = Arc::new(Owner { core: core.clone(), jobs, logs, _credentials: credentials });
        let view = View { core, parent: None };
        place.write(Box::new(herdgate_cache { view, owner }));
        Ok(())
    })
}

/// Makes a view: the same cache with `options` laid over its own. Options are read once here, so
/// a hit through a view costs no more than one through the cache. Free it like a cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_cache_with(
    cache: Option<&herdgate_cache>,
    options: *const herdgate_options,
    view: Option<&mut MaybeUninit<Box<herdgate_cache>>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        let made = herdgate_cache {
            // SAFETY: the header's contract.
            view: unsafe { view_of(cache, options) }?.into_owned(),
            owner: required(cache, "cache")?.owner.clone(),
        };
        output(Some(required(view, "&view")?), Box::new(made));
        Ok(())
    })
}

/// Frees a cache or a view, which no blocking call may be using. The last of them closes the cache
/// and waits for its background fetchers, each until its deadline. After that, only loops run callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_cache_free(cache: Option<Box<herdgate_cache>>) {
    or_default(|| drop(cache));
}

/// Delivers the invalidations that Redis has not confirmed, or fails with HERDGATE_UNCONFIRMED.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_flush(
    cache: Option<&herdgate_cache>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || Ok(core_of(cache)?.flush().wait()?))
}

/// `herdgate_flush`, without blocking.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_flush_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| Ok(core_of(cache)?.flush()))
}

/// Flushes, then closes the cache and its views: later calls get HERDGATE_CLOSED. Free it afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_close(
    cache: Option<&herdgate_cache>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || Ok(core_of(cache)?.close().wait()?))
}

/// `herdgate_close`, without blocking.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_close_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| Ok(core_of(cache)?.close()))
}

/// The cache as one call sees it.
#[derive(Clone)]
pub(crate) struct View {
    pub core: Cache,
    parent: Option<Fetch>,
}

impl View {
    /// Returns the fetch inside which the call is made.
    pub(crate) fn parent(&self) -> Option<Fetch> {
        self.parent.clone().or_else(Fetch::current)
    }

    #[inline]
    pub(crate) fn ticket_hit(&self, key: &str) -> Option<herdgate::Entry> {
        match self.parent {
            None => self.core.ticket_hit(key),
            Some(_) => None,
        }
    }
}

impl herdgate_cache {
    pub(crate) fn jobs(&self) -> Arc<Jobs> {
        self.owner.jobs.get_or_make(Arc::default).clone()
    }
}

pub(crate) fn core_of(cache: Option<&herdgate_cache>) -> Result<&Cache> {
    Ok(&required(cache, "cache")?.view.core)
}

/// # Safety
/// `options` is NULL or follows the header's contract.
#[inline]
pub(crate) unsafe fn view_of(
    cache: Option<&herdgate_cache>,
    options: *const herdgate_options,
) -> Result<Cow<'_, View>> {
    let base = &required(cache, "cache")?.view;
    if options.is_null() {
        return Ok(Cow::Borrowed(base));
    }
    // SAFETY: the caller's promise.
    let mut settings = unsafe { Settings::of(options) }?;
    let parent = settings.parent.take().or_else(|| base.parent.clone());
    let core = base.core.with(&settings.into_options()?)?;
    Ok(Cow::Owned(View { core, parent }))
}

/// Only a cache and its views share this, so the last of them closes the cache.
struct Owner {
    core: Cache,
    jobs: Arc<PerProcess<Arc<Jobs>>>,
    logs: Arc<Logs>,
    _credentials: Arc<herdgate_credentials>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // The core logs what it could not deliver.
        let _ = self.core.close().wait();
        self.jobs.get_or_make(Arc::default).close();
        self.logs.deliver();
    }
}
