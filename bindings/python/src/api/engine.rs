//! An engine is the native side of one `Cache`: the core, a ticket table, and a view for each set of options.

use std::ffi::CStr;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use herdgate::{Cache, Config, Descriptor, Dialect, Environment, FOREVER, Options, Setting};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::api::reports;
use crate::call::fetch;
use crate::call::forks;
use crate::call::logins::{self, LoginRequest};
use crate::call::steps::wait_for_reply;
use crate::errors::{InvalidOption, OrRaise, class_name, exception};
use crate::ffi::fastcall::{Fastcall, attached};
use crate::ffi::gil_lock::GilLock;
use crate::ffi::objects::{self, Object, exactly};
use crate::hit::observer::Observer;
use crate::hit::table::TicketTable;
use crate::hit::view::{View, miss};
use crate::keys::key::key_text;
use crate::keys::options::{Fingerprint, exception_classes, setting, text_of};
use crate::keys::tags::{TagsId, named_setting};
use crate::values::codec::Codec;

/// The most views that are kept. With more, options are probably computed for each call, and all are dropped.
const MOST_VIEWS: usize = 1024;

#[pyclass(frozen, weakref, module = "herdgate._native")]
pub struct Engine {
    factory: ViewFactory,
    /// The view for calls without options.
    plain: Py<View>,
    views: GilLock<HashMap<Box<[u8]>, CachedView>>,
    /// The `LoginSource` of `_run/logins.py`, which nothing else keeps alive.
    login_source: Option<Py<PyAny>>,
}

struct CachedView {
    view: Py<View>,
    /// The objects whose addresses are in the view's fingerprint.
    objects: Vec<Py<PyAny>>,
}

struct ViewFactory {
    cache: Cache,
    table: Py<TicketTable>,
    /// `Codecs.choose` in `_values/codecs.py`.
    choose_codec: Py<PyAny>,
    final_errors: Py<PyTuple>,
    share: bool,
    is_traced: Arc<AtomicBool>,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(options: &Bound<'_, PyDict>, choose_codec: Py<PyAny>) -> PyResult<Self> {
        let py = options.py();
        let (mut config, mut share) = (Config::new(), false);
        let (mut final_errors, mut login_source) = (PyTuple::empty(py).unbind(), None);
        for (name, value) in options {
            match name.extract()? {
                "share" => share = read_share(&value, false)?,
                "final_errors" => final_errors = exception_classes(&value)?.unwrap_or(final_errors),
                "codec" | "types" => {}
                "credentials" if value.is_none() => {}
                "credentials" => {
                    config = config.credentials_on_request(logins::asker(value.getattr("number")?.extract()?));
                    login_source = Some(value.unbind());
                }
                name => (config.set(name, named_setting(name, &value)?, Dialect::Python)).or_raise(py)?,
            }
        }
        // Logs stay queued until a Python thread collects them.
        let environment = Environment { on_log: Some(Arc::new(|| ())), ..Environment::default() };
        let factory = ViewFactory {
            cache: Cache::with_environment(config, environment).or_raise(py)?,
            table: Py::new(py, TicketTable::default())?,
            choose_codec,
            final_errors,
            share,
            is_traced: Arc::default(),
        };
        Ok(Self { plain: factory.view(&PyDict::new(py))?, factory, views: GilLock::default(), login_source })
    }

    /// Returns the view for a call's options, apart from its tags.
    fn view(&self, options: &Bound<'_, PyDict>) -> PyResult<Py<View>> {
        let py = options.py();
        if options.is_empty() {
            return Ok(self.plain.clone_ref(py));
        }
        let mut fingerprint = Fingerprint::default();
        fingerprint.add_options(options)?;
        // A decorator's wrong tags are refused where it is written.
        fingerprint.tags.as_ref().map(TagsId::of_option).transpose()?;
        self.find_view(options, &mut fingerprint)
    }

    /// Like `view`, with the tags, for `get` and `get_many`.
    fn reader(&self, options: &Bound<'_, PyDict>) -> PyResult<Py<View>> {
        let (py, view) = (options.py(), self.view(options)?);
        match options.get_item(intern!(py, "tags"))? {
            Some(tags) => Py::new(py, view.get().tagged(&tags)?),
            None => Ok(view),
        }
    }

    #[getter]
    fn namespace(&self) -> &str {
        self.factory.cache.namespace()
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.cache_with_hits_counted(py)?.stats().fields().into_py_dict(py)
    }

    fn stats_by_name<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, Bound<'py, PyDict>)>> {
        let all = self.cache_with_hits_counted(py)?.stats_by_name().into_iter();
        all.map(|named| Ok((named.name.to_string(), named.stats.fields().into_py_dict(py)?))).collect()
    }

    fn metrics(&self, py: Python<'_>, only: Option<&str>) -> PyResult<Vec<reports::Series>> {
        Ok(reports::metrics(self.cache_with_hits_counted(py)?, only))
    }

    fn health(&self) -> reports::Health {
        reports::health(&self.factory.cache)
    }

    /// Begins to describe a key's entries.
    fn inspect<'py>(&self, key: &Object<'py>) -> PyResult<Object<'py>> {
        let entries = self.factory.cache.inspect(key_text(key)?);
        wait_for_reply(key.py(), entries.map(|all| all.into_iter().map(reports::inspected).collect::<Vec<_>>()))
    }

    fn pause<'py>(&self, name: &Object<'py>, duration: &Object<'py>) -> PyResult<Object<'py>> {
        let duration = setting(duration)?.into_duration("duration", Dialect::Python).or_raise(name.py())?;
        let paused = self.factory.cache.pause(read_name(name)?, duration);
        wait_for_reply(name.py(), paused.map(|()| None::<bool>))
    }

    fn resume<'py>(&self, name: &Object<'py>) -> PyResult<Object<'py>> {
        wait_for_reply(name.py(), self.factory.cache.resume(read_name(name)?).map(|()| None::<bool>))
    }

    /// Has the steps of later calls carry a `Trace`.
    fn start_tracing(&self) {
        self.factory.is_traced.store(true, Relaxed);
    }

    /// Takes the core's queued log lines: each one's level, message and exception.
    fn take_logs(&self, py: Python<'_>) -> Vec<(&'static str, String, Option<PyErr>)> {
        let logs = self.factory.cache.take_logs().into_iter();
        logs.map(|log| (log.level.as_str(), log.message, log.error.map(|error| exception(py, &error)))).collect()
    }

    /// Returns the descriptor that becomes readable when any of the process's caches asks for a login.
    #[staticmethod]
    fn login_descriptor() -> PyResult<Descriptor> {
        Ok(logins::descriptor()?)
    }

    #[staticmethod]
    fn take_login_requests() -> Vec<LoginRequest> {
        logins::take_requests()
    }

    /// Drops the decoded values of the entries that have left the memory tier.
    fn drop_released(&self, py: Python<'_>) {
        self.factory.table.get().drop_released(py, &self.factory.cache);
    }

    fn has_logs(&self) -> bool {
        self.factory.cache.has_logs()
    }

    /// Ages the memory tier, for tests.
    fn advance_clock(&self, by: &Object<'_>) -> PyResult<()> {
        let by = match setting(by)? {
            Setting::Duration(by) => Some(by),
            Setting::Number(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Setting::Text(text) => humantime::parse_duration(&text.to_lowercase()).ok(),
            _ => None,
        };
        let refusal = || InvalidOption::new_err("the clock advances by seconds, a timedelta or text such as \"5m\"");
        self.factory.cache.advance_clock(by.filter(|by| *by < FOREVER).ok_or_else(refusal)?);
        Ok(())
    }

    /// Drops the uncounted hits, so that a forked child's statistics start at zero.
    fn forget_hits(&self, py: Python<'_>) {
        self.factory.table.get().forget_hits(py);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.factory.table)?;
        visit.call(&self.factory.choose_codec)?;
        visit.call(&self.factory.final_errors)?;
        visit.call(&self.plain)?;
        visit.call(&self.login_source)?;
        for cached in self.views.try_lock(visit).iter().flat_map(|v| v.values()) {
            visit.call(&cached.view)?;
            cached.objects.iter().try_for_each(|o| visit.call(o))?;
        }
        Ok(())
    }
}

impl Fastcall for Engine {
    const NAME: &'static CStr = c"hit";

    /// Takes a key, a dict of options and the fetcher. Returns the key's value if a ticket serves it, or else `...`.
    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, arguments: &[Object<'py>]) -> PyResult<Object<'py>> {
        let misuse = || PyTypeError::new_err("hit takes a key, a dict of options and the fetcher");
        let [key, options, fetcher] = arguments else { return Err(misuse()) };
        let (key, options) = (key_text(key)?.as_bytes(), exactly::<PyDict>(options).ok_or_else(misuse)?);
        if !fetch::may_hit(fetcher)? {
            return Ok(miss(py));
        }
        if options.is_empty() {
            self.plain.get().hit(py, key, TagsId::NONE, None)
        } else {
            self.hit_with_options(options, key)
        }
    }
}

impl Engine {
    /// Adds the table's hits to the core's statistics, and returns the core.
    fn cache_with_hits_counted(&self, py: Python<'_>) -> PyResult<&Cache> {
        forks::notice(py)?;
        self.factory.table.get().report_hits(py);
        Ok(&self.factory.cache)
    }

    fn hit_with_options<'py>(&self, options: &Bound<'py, PyDict>, key: &[u8]) -> PyResult<Object<'py>> {
        let (py, mut fingerprint) = (options.py(), Fingerprint::default());
        fingerprint.add_options(options)?;
        let tags = fingerprint.tags.as_ref().map_or(Ok(TagsId::NONE), TagsId::of_option)?;
        self.find_view(options, &mut fingerprint)?.into_bound(py).get().hit(py, key, tags, None)
    }

    fn find_view(&self, options: &Bound<'_, PyDict>, fingerprint: &mut Fingerprint<'_>) -> PyResult<Py<View>> {
        let py = options.py();
        if let Some(cached) = self.views.lock(py).get(&fingerprint.bytes[..]) {
            return Ok(cached.view.clone_ref(py));
        }
        attached(py, || self.add_view(options, fingerprint))
    }

    #[cold]
    fn add_view(&self, options: &Bound<'_, PyDict>, fingerprint: &mut Fingerprint<'_>) -> PyResult<Py<View>> {
        let py = options.py();
        let view = self.factory.view(options)?;
        let cached = CachedView {
            view: view.clone_ref(py),
            objects: fingerprint.objects.drain(..).map(Bound::unbind).collect(),
        };
        let mut views = self.views.lock(py);
        let forgotten = (views.len() >= MOST_VIEWS).then(|| mem::take(&mut *views));
        let replaced = views.insert(fingerprint.bytes[..].into(), cached);
        drop(views);
        drop((forgotten, replaced));
        Ok(view)
    }
}

impl ViewFactory {
    fn view(&self, given: &Bound<'_, PyDict>) -> PyResult<Py<View>> {
        let py = given.py();
        let (mut options, mut share) = (Options::new(), self.share);
        let mut final_errors = self.final_errors.clone_ref(py);
        for (name, value) in given {
            match name.extract()? {
                "share" => share = read_share(&value, share)?,
                "final_errors" => final_errors = exception_classes(&value)?.unwrap_or(final_errors),
                "codec" | "types" | "tags" => {}
                name => (options.set(name, setting(&value)?, Dialect::Python)).or_raise(py)?,
            }
        }
        let arguments = (given, self.cache.is_shared(), self.cache.is_signed());
        let codec = objects::call(self.choose_codec.bind(py), arguments)?.cast_into::<Codec>()?;
        let name = Setting::Text(codec.get().name.clone());
        options.set("codec", name, Dialect::Python).or_raise(py)?;
        let cache = self.cache.with(&options).or_raise(py)?;
        let (table, observer) =
            (self.table.clone_ref(py), Arc::new(Observer::new(cache.clone(), self.is_traced.clone())));
        table.get().add_observer(py, &observer);
        Py::new(py, View::new(cache, table, observer, codec.unbind(), final_errors, share))
    }
}

fn read_share(value: &Object<'_>, default: bool) -> PyResult<bool> {
    match setting(value)? {
        Setting::Null => Ok(default),
        Setting::Bool(share) => Ok(share),
        Setting::Text(text) if text.eq_ignore_ascii_case("true") => Ok(true),
        Setting::Text(text) if text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(InvalidOption::new_err("`share` must be True or False")),
    }
}

fn read_name<'a>(name: &'a Object<'_>) -> PyResult<Option<&'a str>> {
    match name.cast::<PyString>() {
        Ok(name) => text_of(name).map(Some),
        Err(_) if name.is_none() => Ok(None),
        Err(_) => Err(InvalidOption::new_err(format!(
            "`name` must be a str from `stats_by_name()`, or None for all calls; got a value of type {}",
            class_name(name)
        ))),
    }
}
