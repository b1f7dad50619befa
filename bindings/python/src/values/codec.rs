//! A codec encodes values to bytes and decodes them, by calling its Python functions.

use herdgate::limits::VALUE_BYTES;
use herdgate::{Bytes, Entry, Value};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::errors::LimitExceeded;
use crate::ffi::objects::{self, Object, exactly};
use crate::values::page::Page;
use crate::values::planner::{self, Planned, Scope};

/// The opcode `PROTO`.
const PICKLE_START: u8 = 0x80;

/// The functions of one codec. See `_values/codecs.py`.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Codec {
    /// The name, which selects the key's variant.
    #[pyo3(get)]
    pub name: String,
    encode: Py<PyAny>,
    /// Like `encode`, but stops at the size limit. Fetched values skip it, since they are returned even if too large.
    encode_limited: Option<Py<PyAny>>,
    decode: Py<PyAny>,
    /// Decodes a value's payload, and raises unless that gives the value back.
    verify: Py<PyAny>,
    /// The values that are sure to survive encoding, and need no `verify`. This is `None` for a user's
    /// codec, which may also be unable to encode `None`, or return one object from two decodings.
    lossless: Option<Scope>,
}

/// A decoded value that shares nothing mutable with any caller: a copy plan, an object, or both.
pub struct OwnedValue {
    pub planned: Planned,
    pub decoded: Option<Py<PyAny>>,
}

/// A fetcher's result, kept so that its own caller need not decode the entry.
pub struct Fetched {
    payload: Bytes,
    owned: OwnedValue,
}

#[pymethods]
impl Codec {
    #[new]
    #[pyo3(signature = (name, encode, decode, verify, encode_limited=None))]
    fn new(
        name: String,
        encode: Py<PyAny>,
        decode: Py<PyAny>,
        verify: Py<PyAny>,
        encode_limited: Option<Py<PyAny>>,
    ) -> Self {
        let lossless = match name.split(':').next() {
            Some("pickle") => Some(Scope::Plain),
            Some("json") => Some(Scope::Json),
            _ => None,
        };
        Self { name, encode, encode_limited, decode, verify, lossless }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.encode)?;
        visit.call(&self.encode_limited)?;
        visit.call(&self.decode)?;
        visit.call(&self.verify)
    }
}

impl Codec {
    /// Returns the codec of HTTP responses. It has no functions, since the core encodes and decodes responses.
    pub fn for_pages(py: Python<'_>) -> Self {
        Self::new(herdgate::http::CODEC.into(), py.None(), py.None(), py.None(), None)
    }

    /// Encodes a value for `set` and the like. Refuses one that would not decode to an equal value.
    pub fn encode(&self, value: &Object<'_>) -> PyResult<Value> {
        if let Some(bytes) = self.counter(value) {
            return Ok(bytes.into());
        }
        let payload = call_encoder(self.encode_limited.as_ref().unwrap_or(&self.encode), value)?;
        if payload.as_bytes().len() > VALUE_BYTES {
            return Err(LimitExceeded::new_err("the value is over the limit of 64 MiB encoded; cache it in parts"));
        }
        let survey = self.lossless.map(|scope| planner::survey(value, scope)).transpose()?;
        if !survey.is_some_and(|survey| survey.can_be_planned) {
            planner::survey(&self.verify(value, &payload)?, Scope::Any)?;
        }
        Ok(Bytes::copy_from_slice(payload.as_bytes()).into())
    }

    /// Like `encode`, for a fetcher's result, in which `None` is "not found".
    pub fn encode_fetched(&self, result: &Object<'_>) -> PyResult<(Value, Option<Fetched>)> {
        if result.is_none() && self.lossless.is_none() {
            return Ok((Value::not_found(), None));
        }
        let payload = match self.counter(result) {
            Some(digits) => digits,
            None => Bytes::copy_from_slice(call_encoder(&self.encode, result)?.as_bytes()),
        };
        let mut owned = match self.lossless.map(|scope| planner::plan(result, scope)).transpose()? {
            Some(planned) if planned.plan.is_some() => OwnedValue { planned, decoded: None },
            _ => {
                let decoded = self.verify(result, &PyBytes::new(result.py(), &payload))?;
                let planned = planner::plan(&decoded, Scope::Any)?;
                let is_needed = self.lossless.is_some() || planned.plan.is_none();
                OwnedValue { planned, decoded: is_needed.then(|| decoded.unbind()) }
            }
        };
        owned.planned.bytes = owned.planned.bytes.max(payload.len());
        Ok((Value { bytes: payload.clone(), found: !result.is_none() }, Some(Fetched { payload, owned })))
    }

    /// Decodes an entry into an object that nobody else has.
    pub fn decode<'py>(&self, py: Python<'py>, entry: &Entry) -> PyResult<Object<'py>> {
        if is_omitted(entry) {
            return Ok(py.None().into_bound(py));
        }
        if self.is_for_pages() {
            return Ok(Bound::new(py, Page::decode(entry)?)?.into_any());
        }
        if !entry.is_found() && self.lossless.is_none() {
            // Another language may have stored its own form of "not found", which this codec never wrote.
            return Ok(py.None().into_bound(py));
        }
        if self.is_pickle() && entry.bytes().first() != Some(&PICKLE_START) {
            let count = str::from_utf8(entry.bytes()).ok().and_then(|text| text.parse::<i64>().ok());
            return count.ok_or_else(|| PyValueError::new_err("the entry is no pickle"))?.into_bound_py_any(py);
        }
        let value = objects::call(self.decode.bind(py), (PyBytes::new(py, entry.bytes()),))?;
        if self.lossless.is_some() {
            return Ok(value);
        }
        // A user's codec may return the same object again, so the caller gets a copy.
        planner::plan(&value, Scope::Any)?.plan.map_or(Ok(value), |plan| plan.into_value(py))
    }

    /// Like `decode`, and also estimates the memory that the value takes.
    pub fn decode_weighed<'py>(&self, py: Python<'py>, entry: &Entry) -> PyResult<(usize, Object<'py>)> {
        let value = self.decode(py, entry)?;
        let bytes = if self.is_for_pages() { 0 } else { planner::survey(&value, Scope::Any)?.bytes };
        Ok((bytes.max(entry.bytes().len()), value))
    }

    /// Like `decode`, and also makes the plan for further copies.
    pub fn decode_planned(&self, py: Python<'_>, entry: &Entry) -> PyResult<OwnedValue> {
        let value = self.decode(py, entry)?;
        let mut planned =
            if self.is_for_pages() { Planned::shared(&value) } else { planner::plan(&value, Scope::Any)? };
        planned.bytes = planned.bytes.max(entry.bytes().len());
        Ok(OwnedValue { planned, decoded: Some(value.unbind()) })
    }

    fn is_for_pages(&self) -> bool {
        self.name == herdgate::http::CODEC
    }

    fn is_pickle(&self) -> bool {
        self.lossless == Some(Scope::Plain)
    }

    /// Encodes an integer as decimal text under the pickle codec, so that `incr` can add to it.
    fn counter(&self, value: &Object<'_>) -> Option<Bytes> {
        let count = exactly::<PyInt>(value).filter(|_| self.is_pickle()).and_then(objects::small_integer)?;
        Some(Bytes::copy_from_slice(itoa::Buffer::new().format(count).as_bytes()))
    }

    fn verify<'py>(&self, value: &Object<'py>, payload: &Bound<'py, PyBytes>) -> PyResult<Object<'py>> {
        objects::call(self.verify.bind(value.py()), (value, payload))
    }
}

impl OwnedValue {
    /// Returns the value, for a single caller.
    pub fn into_value(self, py: Python<'_>) -> PyResult<Object<'_>> {
        match self.decoded {
            Some(decoded) => Ok(decoded.into_bound(py)),
            None => self.planned.plan.expect("a value that was not decoded has a plan").into_value(py),
        }
    }

    /// Estimates the memory that the table would take to serve callers with this `share` option.
    pub fn bytes_kept(&self, share: bool) -> usize {
        if share || self.planned.plan.is_some() { self.planned.bytes } else { 0 }
    }
}

impl Fetched {
    /// Returns the value, unless the core answered the call with a different one.
    pub fn into_value_of(self, entry: &Entry) -> Option<OwnedValue> {
        (self.payload == entry.bytes()).then_some(self.owned)
    }
}

fn call_encoder<'py>(function: &Py<PyAny>, value: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
    Ok(objects::call(function.bind(value.py()), (value,))?.cast_into()?)
}

/// Returns whether the entry says "not found" and holds no value, not even `None`.
pub fn is_omitted(entry: &Entry) -> bool {
    !entry.is_found() && entry.bytes().is_empty()
}
