//! Applies the core's HTTP rules to a request and its response. See `_web/route.py`.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::OnceLock;

use herdgate::http::{self, Audience, Header, Lookup, Outcome, Read, Request, RequestHeaders, Response};
use herdgate::{Bytes, ErrorKind};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::call::fetch::{self, Fetch};
use crate::errors::{FetchFailed, FetchTimeout, OrRaise, Overloaded};
use crate::ffi::objects::Object;
use crate::hit::view::View;
use crate::keys::tags::TagsId;
use crate::values::page::{EncodedPage, Page};

/// The cache's state for one request.
#[pyclass(module = "herdgate._native")]
pub struct Exchange {
    view: Py<View>,
    /// `None` once the request bypasses the cache.
    rules: Option<http::Exchange>,
    /// The request's headers, as `request_header` takes them.
    headers: Py<PyAny>,
    /// Gives the request's attributes and CSRF tokens, as `Source` in `_web/route.py` describes.
    #[pyo3(set)]
    source: Py<PyAny>,
}

/// The headers and query parameters that never key a route's responses, and what its requests have shown so far.
#[pyclass(frozen, module = "herdgate._native")]
pub struct VaryRules(http::Route);

/// What a handler read of its request, as `_web/reads.py` notes it.
#[derive(FromPyObject)]
struct Reads {
    headers: HashSet<String>,
    cookies: HashSet<String>,
    attributes: HashMap<String, Py<PyAny>>,
    all_headers: bool,
}

/// A response from the cache, for one caller.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Answer {
    #[pyo3(get)]
    status: u16,
    headers: Vec<Header>,
    #[pyo3(get)]
    body: Py<PyBytes>,
}

/// Refuses a route that does not say who may share its responses.
#[pyfunction]
pub fn check_audience(py: Python<'_>, is_public: bool, has_user_key: bool) -> PyResult<()> {
    Audience::check(is_public, has_user_key).or_raise(py)
}

/// Returns the response for one of the cache's own failures, if it has one.
#[pyfunction]
pub fn answer_error(error: &Object<'_>) -> Option<Answer> {
    let kind = match error {
        _ if error.is_instance_of::<Overloaded>() => ErrorKind::Overloaded,
        _ if error.is_instance_of::<FetchFailed>() => ErrorKind::FetchFailed,
        _ if error.is_instance_of::<FetchTimeout>() => ErrorKind::FetchTimeout,
        _ => return None,
    };
    Response::for_error(kind).map(|response| Answer::new(error.py(), response, None))
}

#[pymethods]
impl VaryRules {
    #[new]
    fn new(py: Python<'_>, ignore_headers: Vec<String>, ignore_query: Vec<String>) -> PyResult<Self> {
        http::Route::new(&http::RouteOptions { ignore_headers, ignore_query }).map(Self).or_raise(py)
    }
}

#[pymethods]
impl Exchange {
    /// `target` is the method, scheme, host, path and query. Without a host, it is the header's.
    /// `audience` says whether the response is public, and gives the user's key.
    #[new]
    fn new(
        view: Py<View>,
        route: &VaryRules,
        target: (PyBackedStr, Text, Option<Text>, Text, Text),
        audience: (bool, Option<PyBackedStr>),
        context: &Bound<'_, PyTuple>,
        headers: Object<'_>,
        source: Py<PyAny>,
    ) -> PyResult<Self> {
        let ((method, scheme, host, path, query), (is_public, user)) = (target, audience);
        let host = match host {
            Some(host) => Some(host.to_vec()),
            None => request_header(&headers, "host")?,
        };
        let context = context.iter_borrowed().map(Text::extract).collect::<PyResult<SmallVec<[_; 8]>>>()?;
        let rules = http::Exchange::begin(
            &route.0,
            &Request {
                method: &method,
                scheme: &scheme,
                host: &host.unwrap_or_default(),
                path: &path,
                query: &query,
                audience: if is_public { Audience::Public } else { Audience::User(user.as_deref().map(str::as_bytes)) },
                context: &context.iter().map(|part| &**part).collect::<SmallVec<[_; 8]>>(),
            },
        );
        if rules.is_none() {
            view.get().cache.count_bypass();
        }
        Ok(Self { view, rules, headers: headers.unbind(), source })
    }

    /// The key to look up, or `None` if the request bypasses the cache.
    #[getter]
    fn key(&self) -> Option<&str> {
        self.rules.as_ref().map(http::Exchange::key)
    }

    /// Says how to look up the key: `"get"`, `"fetch"` or `"fetch privately"`.
    fn lookup(&mut self) -> &'static str {
        match self.rules.as_mut().map(http::Exchange::lookup) {
            Some(Lookup::Fetch) => "fetch",
            Some(Lookup::FetchPrivately) => "fetch privately",
            Some(Lookup::Get) | None => "get",
        }
    }

    /// Moves on to another key, after a `get` has found nothing.
    fn miss(&mut self) {
        self.rules.iter_mut().for_each(http::Exchange::miss);
    }

    fn bypass(&mut self) {
        if self.rules.take().is_some() {
            self.view.get().cache.count_bypass();
        }
    }

    /// Returns this caller's response, if tickets serve it.
    fn hit(&mut self, tags: &Object<'_>) -> PyResult<Option<Answer>> {
        let (py, tags) = (tags.py(), TagsId::of_option(tags)?);
        if fetch::is_inside(py)? {
            return Ok(None);
        }
        while let Some(key) = self.key() {
            let Some(found) = self.view.get().find(py, key.as_bytes(), tags)? else { break };
            let Ok(page) = found.value.into_bound(py).cast_into::<Page>() else { break };
            if let Some(answer) = self.answer(py, Some(page.get()))? {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    /// Returns this caller's response, if the page suits the request. Otherwise `key` changes.
    fn answer(&mut self, py: Python<'_>, page: Option<&Page>) -> PyResult<Option<Answer>> {
        if let (Some(rules), Some(page)) = (&mut self.rules, page) {
            let cache = &self.view.get().cache;
            match with_request(py, &self.headers, &self.source, |request| rules.answer(cache, &page.page, request))? {
                http::Answer::Respond(response) => {
                    // A body with a visitor's token in it is not the page's own, and must not be kept.
                    let is_pages = std::ptr::eq(&*response.body, &*page.page.response().body);
                    return Ok(Some(Answer::new(py, response, is_pages.then_some(&page.body))));
                }
                http::Answer::LookAgain => return Ok(None),
                http::Answer::Bypass => self.bypass(),
            }
        }
        // Without a page the fetch was private, which the core has counted.
        self.rules = None;
        Ok(None)
    }

    /// Keys the response that is offered next by what its handler read.
    fn note_reads(&mut self, name: &str, reads: Reads) {
        let reads: Vec<_> = (reads.headers.into_iter().map(Read::Header))
            .chain(reads.cookies.into_iter().map(Read::Cookie))
            .chain(reads.attributes.into_keys().map(Read::Attribute))
            .chain(reads.all_headers.then_some(Read::AllHeaders))
            .collect();
        if let Some(rules) = &mut self.rules {
            rules.note_reads(name, &self.view.get().cache, &reads);
        }
    }

    /// Has each visitor's own CSRF token take the place of these, in the response that is offered next.
    fn note_tokens(&mut self, tokens: Vec<String>) {
        if let Some(rules) = &mut self.rules {
            rules.note_tokens(tokens.into_iter().map(String::into_bytes).collect());
        }
    }

    /// Notes that the handler has raised, for the `Cache-Status` of a fallback.
    fn note_exception(&mut self) {
        self.rules.iter_mut().for_each(http::Exchange::note_exception);
    }

    /// Notes whether the fetch has turned out private.
    fn note_outcome(&self, fetch: &Fetch) {
        if let Some(rules) = &self.rules {
            rules.note_outcome(&fetch.core);
        }
    }

    /// Applies these values of `Cache-Control` to the fetch's life, and says whether they allow storing.
    #[staticmethod]
    fn apply_cache_control(fetch: &Fetch, values: Vec<Text>) -> bool {
        let headers: Vec<Header> = values.iter().map(|value| ("cache-control".into(), value.to_vec().into())).collect();
        http::apply_cache_control(&headers, &fetch.core)
    }

    /// Judges a response, and returns what to store, or else `"private"` or `"failed"`.
    fn offer(&mut self, py: Python<'_>, status: u16, headers: Vec<(Text, Text)>, body: &[u8]) -> PyResult<Py<PyAny>> {
        let headers = headers.into_iter().map(|(name, value)| (name.to_vec().into(), value.to_vec().into())).collect();
        let response = Response { status, headers, body: Bytes::copy_from_slice(body) };
        let offer = |request: RequestHeaders<'_>| self.rules.as_mut().map(|rules| rules.offer(response, request));
        match with_request(py, &self.headers, &self.source, offer)? {
            Some(Outcome::Store(value)) => EncodedPage(value).into_py_any(py),
            Some(Outcome::Private) | None => "private".into_py_any(py),
            Some(Outcome::Failed) => "failed".into_py_any(py),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)?;
        visit.call(&self.source)?;
        visit.call(&self.headers)
    }
}

#[pymethods]
impl Answer {
    /// Returns the headers for ASGI: pairs of bytes, with names in lower case.
    fn header_list<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, self.headers.iter().map(|(name, value)| (PyBytes::new(py, name), PyBytes::new(py, value))))
    }

    /// Returns the headers for Django: `{"content-type": ("Content-Type", value)}`, with repeated ones joined.
    fn header_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (dict, mut text) = (PyDict::new(py), Vec::with_capacity(128));
        for (name, _) in &self.headers {
            text.clear();
            let mut starts_word = true;
            for byte in name.iter() {
                text.push(if starts_word { byte.to_ascii_uppercase() } else { *byte });
                starts_word = *byte == b'-';
            }
            let title = PyString::from_bytes(py, &text)?;
            text.clear();
            for (count, (_, value)) in self.headers.iter().filter(|(other, _)| other == name).enumerate() {
                text.extend_from_slice(if count == 0 { b"" } else { b", " });
                text.extend_from_slice(value);
            }
            dict.set_item(PyString::from_bytes(py, name)?, (title, PyString::from_bytes(py, &text)?))?;
        }
        Ok(dict)
    }
}

impl Answer {
    fn new(py: Python<'_>, response: Response, kept_body: Option<&OnceLock<Py<PyBytes>>>) -> Self {
        let Response { status, headers, body } = response;
        let copy = || PyBytes::new(py, &body).unbind();
        Self { status, headers, body: kept_body.map_or_else(copy, |kept| kept.get_or_init(copy).clone_ref(py)) }
    }
}

/// `bytes`, or a `str` as UTF-8.
enum Text {
    Bytes(PyBackedBytes),
    Str(PyBackedStr),
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Str(text) => text.as_bytes(),
        }
    }
}

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if !object.is_instance_of::<PyString>() {
            return Ok(Self::Bytes(object.cast::<PyBytes>()?.to_owned().into()));
        }
        // A server may pass a path's undecodable bytes as surrogates.
        object
            .extract()
            .map(Self::Str)
            .or_else(|_| object.call_method1("encode", ("utf-8", "surrogatepass"))?.extract())
    }
}

/// Finds a header by its name in lower case, among WSGI's variables (a dict) or ASGI's pairs.
fn request_header(headers: &Object<'_>, name: &str) -> PyResult<Option<Vec<u8>>> {
    if name == "*" {
        return header_names(headers).map(Some);
    }
    if let Ok(variables) = headers.cast::<PyDict>() {
        let mut variable = String::from(if matches!(name, "content-type" | "content-length") { "" } else { "HTTP_" });
        variable.extend(name.chars().map(|c| if c == '-' { '_' } else { c.to_ascii_uppercase() }));
        // An outer cached view watches its variables with a subclass, and must see this read.
        let value = match variables.is_exact_instance_of::<PyDict>() {
            true => variables.get_item(variable)?,
            false => Some(variables.call_method1("get", (variable,))?),
        };
        let value = value.filter(|value| !value.is_none());
        return value.map(|value| Ok(value.extract::<Text>()?.to_vec())).transpose();
    }
    let mut values = Vec::new();
    for pair in headers.try_iter()? {
        let pair = pair?;
        if *pair.get_item(0)?.extract::<Text>()? == *name.as_bytes() {
            values.push(pair.get_item(1)?.extract::<Text>()?.to_vec());
        }
    }
    Ok(if values.len() > 1 { Some(values.join(&b", "[..])) } else { values.pop() })
}

/// Returns the names of all headers, in lower case and joined by commas.
fn header_names(headers: &Object<'_>) -> PyResult<Vec<u8>> {
    let mut names = Vec::new();
    for item in headers.try_iter()? {
        if !headers.is_instance_of::<PyDict>() {
            names.push(item?.get_item(0)?.extract::<Text>()?.to_vec());
            continue;
        }
        let variable = item?.str()?.to_string();
        let unprefixed = matches!(&*variable, "CONTENT_TYPE" | "CONTENT_LENGTH").then_some(&*variable);
        names.extend(variable.strip_prefix("HTTP_").or(unprefixed).map(|name| name.replace('_', "-").into_bytes()));
    }
    Ok(names.join(&b',').to_ascii_lowercase())
}

/// Runs `decide` with access to the request. It fails if a part could not be read, since taking that for
/// absent could pick another caller's page.
fn with_request<T>(
    py: Python<'_>,
    headers: &Py<PyAny>,
    source: &Py<PyAny>,
    decide: impl FnOnce(RequestHeaders<'_>) -> T,
) -> PyResult<T> {
    let read = |name: &str| {
        let value = match name.strip_prefix(http::ATTRIBUTE) {
            Some(attribute) => source.bind(py).call1((attribute,))?,
            None if name == http::TOKEN => source.bind(py).call1((py.None(),))?,
            None => return request_header(headers.bind(py), name),
        };
        Ok(value.extract::<Option<Text>>()?.map(|text| text.to_vec()))
    };
    let mut failure = None;
    let decision = decide(&mut |name| read(name).map_err(|error| failure = Some(error)).ok()?);
    failure.map_or(Ok(decision), Err)
}
