//! The core's HTTP rules, and stored responses as values of the ticket table. See `_http.py`.

use std::sync::OnceLock;

use herdgate::http::{self, Audience, Header, Outcome, Request, RequestHeaders, Response};
use herdgate::{Bytes, Entry, ErrorKind, Value};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::errors::{FetchTimeout, InvalidValue, OrRaise, Overloaded};
use crate::host::{self, Object};
use crate::view::View;

/// One request's way through the cache.
#[pyclass(module = "herdgate._native")]
pub struct Exchange {
    #[pyo3(get)]
    view: Py<View>,
    /// `None` once the request bypasses the cache.
    rules: Option<http::Exchange>,
    header_of: Py<PyAny>,
}

/// A response from the cache, for one caller.
#[pyclass(frozen, get_all, module = "herdgate._native")]
pub struct Answer {
    status: u16,
    headers: Py<PyList>,
    body: Py<PyBytes>,
}

/// A stored response, which all of its callers share.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Page {
    page: http::Page,
    /// Copied out of the core by the first answer that needs it.
    body: OnceLock<Py<PyBytes>>,
}

/// A fetcher's result that is encoded already.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Stored(pub Value);

/// Refuses a route that does not say who may share its responses.
#[pyfunction]
pub fn check_audience(py: Python<'_>, is_public: bool, has_user_key: bool) -> PyResult<()> {
    Audience::check(is_public, has_user_key).or_raise(py)
}

/// The response for one of the cache's own failures, if it has one.
#[pyfunction]
pub fn answer_error(error: &Object<'_>) -> PyResult<Option<Answer>> {
    let kind = match error {
        _ if error.is_instance_of::<Overloaded>() => ErrorKind::Overloaded,
        _ if error.is_instance_of::<FetchTimeout>() => ErrorKind::FetchTimeout,
        _ => return Ok(None),
    };
    Response::for_error(kind).map(|response| Answer::new(error.py(), &response, &OnceLock::new())).transpose()
}

#[pymethods]
impl Exchange {
    /// `target` is the method, scheme, host, path and query.
    #[new]
    fn new(
        view: Py<View>,
        target: (String, Text, Text, Text, Text),
        is_public: bool,
        user: Option<&str>,
        context: Vec<Text>,
        header_of: Py<PyAny>,
    ) -> Self {
        let (method, scheme, host, path, query) = &target;
        let rules = http::Exchange::begin(&Request {
            method,
            scheme: &scheme.0,
            host: &host.0,
            path: &path.0,
            query: &query.0,
            audience: if is_public { Audience::Public } else { Audience::User(user.map(str::as_bytes)) },
            context: &context.iter().map(|part| &part.0[..]).collect::<Vec<_>>(),
        });
        Self { view, rules, header_of }
    }

    /// The key to look up, or `None` if the request bypasses the cache.
    #[getter]
    fn key(&self) -> Option<&str> {
        self.rules.as_ref().map(http::Exchange::key)
    }

    /// Whether a miss may fill the key.
    #[getter]
    fn may_fetch(&self) -> bool {
        self.rules.as_ref().is_some_and(http::Exchange::may_fetch)
    }

    fn bypass(&mut self) {
        self.rules = None;
    }

    /// This caller's response, if tickets lead to one.
    fn hit(&mut self, py: Python<'_>) -> PyResult<Option<Answer>> {
        while let Some(key) = self.key() {
            let Ok(page) = self.view.get().hit(py, key.as_bytes())?.cast_into::<Page>() else { break };
            if let Some(answer) = self.answer(py, Some(page.get()))? {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    /// This caller's response, if the page is meant for it. Otherwise `key` changes.
    fn answer(&mut self, py: Python<'_>, page: Option<&Page>) -> PyResult<Option<Answer>> {
        if let (Some(rules), Some(page)) = (&mut self.rules, page) {
            let cache = &self.view.get().cache;
            match with_request(self.header_of.bind(py), |request| rules.answer(cache, &page.page, request))? {
                http::Answer::Respond(response) => return Answer::new(py, &response, &page.body).map(Some),
                http::Answer::LookAgain => return Ok(None),
                http::Answer::Bypass => {}
            }
        }
        self.bypass();
        Ok(None)
    }

    /// Judges a response: what to store, or else `"private"` or `"failed"`.
    fn offer(&mut self, py: Python<'_>, status: u16, headers: Vec<(Text, Text)>, body: &[u8]) -> PyResult<Py<PyAny>> {
        let headers = headers.into_iter().map(|(name, value)| (name.0, value.0)).collect();
        let response = Response { status, headers, body: Bytes::copy_from_slice(body) };
        let offer = |request: RequestHeaders<'_>| self.rules.as_mut().map(|rules| rules.offer(response, request));
        match with_request(self.header_of.bind(py), offer)? {
            Some(Outcome::Store(value)) => Stored(value).into_py_any(py),
            Some(Outcome::Private) | None => "private".into_py_any(py),
            Some(Outcome::Failed) => "failed".into_py_any(py),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)?;
        visit.call(&self.header_of)
    }
}

impl Answer {
    fn new(py: Python<'_>, response: &Response, kept_body: &OnceLock<Py<PyBytes>>) -> PyResult<Self> {
        let pair = |(name, value): &Header| (PyBytes::new(py, name), PyBytes::new(py, value));
        let copy = || PyBytes::new(py, &response.body).unbind();
        Ok(Self {
            status: response.status,
            headers: PyList::new(py, response.headers.iter().map(pair))?.unbind(),
            body: if response.body.is_empty() { copy() } else { kept_body.get_or_init(copy).clone_ref(py) },
        })
    }
}

impl Page {
    pub fn open(entry: &Entry) -> PyResult<Self> {
        let page = http::Page::open(entry).ok_or_else(|| InvalidValue::new_err("the entry is not a response"))?;
        Ok(Self { page, body: OnceLock::new() })
    }
}

/// `bytes`, or a `str` as UTF-8.
struct Text(Bytes);

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ok(text) = object.cast::<PyString>() else {
            return Ok(Self(Bytes::copy_from_slice(object.cast::<PyBytes>()?.as_bytes())));
        };
        match text.to_str() {
            Ok(text) => Ok(Self(Bytes::copy_from_slice(text.as_bytes()))),
            // A server may pass a path's undecodable bytes as surrogates.
            Err(_) => text.call_method1("encode", ("utf-8", "surrogatepass"))?.extract(),
        }
    }
}

/// Fails if a header could not be read, since taking it for absent could pick another caller's page.
fn with_request<T>(header_of: &Object<'_>, decide: impl FnOnce(RequestHeaders<'_>) -> T) -> PyResult<T> {
    let mut failure = None;
    let decision = decide(&mut |name| {
        let value = host::call(header_of, (name,)).and_then(|value| value.extract::<Option<Text>>());
        Some(value.map_err(|error| failure = Some(error)).ok()??.0.into())
    });
    failure.map_or(Ok(decision), Err)
}
