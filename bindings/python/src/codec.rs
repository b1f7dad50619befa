//! Values to bytes and back.

use herdgate::{Bytes, Entry, Value};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{PyTraverseError, PyVisit};

use crate::host::{self, Object};
use crate::http::Page;
use crate::planner::{self, Planned, Scope};

/// The functions of one codec. See `_codecs.py`.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Codec {
    /// Selects the variant.
    #[pyo3(get)]
    pub name: String,
    encode: Py<PyAny>,
    decode: Py<PyAny>,
    /// Decodes a value's payload, and raises unless that gives the value back.
    verify: Py<PyAny>,
    /// The values that need no verifying. A user's codec has none. It may have no form for `None`
    /// either, and may give the same object from two decodings.
    exact: Option<Scope>,
}

/// A value as its entry decodes, in an object that nobody else has.
pub struct Fresh {
    pub value: Py<PyAny>,
    /// Roughly the memory that it takes.
    pub bytes: usize,
}

/// A fetcher's result, for its own caller, who need not decode it.
pub struct Fetched {
    payload: Bytes,
    fresh: Fresh,
}

#[pymethods]
impl Codec {
    #[new]
    fn new(name: String, encode: Py<PyAny>, decode: Py<PyAny>, verify: Py<PyAny>) -> Self {
        let exact = match name.split(':').next() {
            Some("pickle") => Some(Scope::Plain),
            Some("json") => Some(Scope::Json),
            _ => None,
        };
        Self { name, encode, decode, verify, exact }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.encode)?;
        visit.call(&self.decode)?;
        visit.call(&self.verify)
    }
}

impl Codec {
    /// It has no functions, since the core encodes and decodes responses.
    pub fn for_pages(py: Python<'_>) -> Self {
        Self::new(herdgate::http::CODEC.into(), py.None(), py.None(), py.None())
    }

    /// The stored form of a value that is only written.
    pub fn pack(&self, value: &Object<'_>) -> PyResult<Value> {
        Ok(self.encode(value)?.0.into())
    }

    /// The stored form of a fetcher's result, in which `None` is "not found".
    pub fn pack_fetched(&self, result: &Object<'_>) -> PyResult<(Value, Option<Fetched>)> {
        if result.is_none() && self.exact.is_none() {
            return Ok((Value::not_found(), None));
        }
        let (payload, planned, decoded) = self.encode(result)?;
        let value = match decoded {
            Some(decoded) if self.exact.is_some() || planned.plan.is_none() => decoded,
            _ => planned.copy(result.py()).expect("a value that was not decoded has a plan")?,
        };
        let fresh = Fresh { value: value.unbind(), bytes: planned.bytes.max(payload.len()) };
        Ok((Value { bytes: payload.clone(), found: !result.is_none() }, Some(Fetched { payload, fresh })))
    }

    /// The entry's value, in an object that nobody else has.
    pub fn open<'py>(&self, py: Python<'py>, entry: &Entry) -> PyResult<Object<'py>> {
        if is_omitted(entry) {
            return Ok(py.None().into_bound(py));
        }
        if self.is_for_pages() {
            return Ok(Bound::new(py, Page::open(entry)?)?.into_any());
        }
        if !entry.is_found() && self.exact.is_none() {
            // Another language may have stored its own word for nothing, which this codec never wrote.
            return Ok(py.None().into_bound(py));
        }
        let value = host::call(self.decode.bind(py), (PyBytes::new(py, entry.bytes()),))?;
        match self.exact {
            Some(_) => Ok(value),
            None => planner::plan(&value, Scope::Any)?.copy(py).unwrap_or(Ok(value)),
        }
    }

    pub fn open_weighed(&self, py: Python<'_>, entry: &Entry) -> PyResult<Fresh> {
        let value = self.open(py, entry)?;
        Ok(Fresh { bytes: self.plan(&value, entry)?.bytes, value: value.unbind() })
    }

    /// The plan for copies of an entry's opened value.
    pub fn plan(&self, value: &Object<'_>, entry: &Entry) -> PyResult<Planned> {
        let mut planned = if self.is_for_pages() { Planned::shared(value) } else { planner::plan(value, Scope::Any)? };
        planned.bytes = planned.bytes.max(entry.bytes().len());
        Ok(planned)
    }

    fn is_for_pages(&self) -> bool {
        self.name == herdgate::http::CODEC
    }

    /// Refuses a value that would not come back. If it had to be decoded to know, the plan is for
    /// that object, which is returned too.
    fn encode<'py>(&self, value: &Object<'py>) -> PyResult<(Bytes, Planned, Option<Object<'py>>)> {
        let py = value.py();
        let payload = host::call(self.encode.bind(py), (value,))?.cast_into::<PyBytes>()?;
        let bytes = Bytes::copy_from_slice(payload.as_bytes());
        let planned = self.exact.map(|scope| planner::plan(value, scope)).transpose()?;
        if let Some(planned) = planned.filter(|planned| planned.plan.is_some()) {
            return Ok((bytes, planned, None));
        }
        let decoded = host::call(self.verify.bind(py), (value, payload))?;
        Ok((bytes, planner::plan(&decoded, Scope::Any)?, Some(decoded)))
    }
}

impl Fetched {
    /// The value, unless the call was answered with another's.
    pub fn into_value_of(self, entry: &Entry) -> Option<Fresh> {
        (self.payload == entry.bytes()).then_some(self.fresh)
    }
}

/// Whether the entry says "not found" and holds no value, not even `None`.
pub fn is_omitted(entry: &Entry) -> bool {
    !entry.is_found() && entry.bytes().is_empty()
}
