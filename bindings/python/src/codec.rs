//! Values to bytes and back, and the decoded form that copies are made from.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{PyTraverseError, PyVisit};

use crate::host::{self, Object};
use crate::http::Page;
use crate::plan::Plan;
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
    /// The values that need no verifying. A codec with none may have no form for `None` either.
    exact: Option<Scope>,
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

    /// The payload of a value that is only written. It refuses what `Packed::new` does.
    pub fn payload<'py>(&self, value: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let is_exact = self.exact.map_or(Ok(false), |scope| planner::check(value, scope))?;
        let payload = self.encode(value)?;
        if !is_exact {
            planner::check(&self.verify(value, &payload)?, Scope::Any)?;
        }
        Ok(payload)
    }

    /// Whether each decoding gives objects of its own, which a user's codec need not.
    pub fn decodes_afresh(&self) -> bool {
        self.exact.is_some()
    }

    fn encode<'py>(&self, value: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(host::call(self.encode.bind(value.py()), (value,))?.cast_into()?)
    }

    fn decode<'py>(&self, payload: &Bound<'py, PyBytes>) -> PyResult<Object<'py>> {
        host::call(self.decode.bind(payload.py()), (payload,))
    }

    fn verify<'py>(&self, value: &Object<'py>, payload: &Bound<'py, PyBytes>) -> PyResult<Object<'py>> {
        host::call(self.verify.bind(value.py()), (value, payload))
    }
}

/// A decoded value, and how callers get theirs from it.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Decoded {
    pub codec: Py<Codec>,
    source: Source,
    /// The one copy that every `share` caller gets.
    shared: OnceLock<Py<PyAny>>,
    bytes: usize,
    is_plain: bool,
}

enum Source {
    Plan(Plan),
    /// Each copy is decoded from this.
    Payload(Py<PyBytes>),
}

/// A value on its way into the cache.
pub struct Packed {
    pub payload: Py<PyBytes>,
    pub decoded: Py<Decoded>,
}

impl Packed {
    pub fn new(codec: &Bound<'_, Codec>, value: &Object<'_>) -> PyResult<Self> {
        let functions = codec.get();
        let snapshot = functions.exact.map(|scope| planner::plan(value, scope));
        let snapshot = snapshot.transpose()?.filter(|walk| walk.plan.is_some());
        let payload = functions.encode(value)?;
        let planned = match snapshot {
            Some(snapshot) => snapshot,
            None => planner::plan(&functions.verify(value, &payload)?, Scope::Any)?,
        };
        Ok(Self { decoded: Decoded::new(codec, planned, &payload)?, payload: payload.unbind() })
    }

    /// A fetcher's `None`. Where the codec has a form for it, it differs from an omitted id.
    pub fn none(codec: &Bound<'_, Codec>) -> PyResult<Self> {
        match codec.get().exact {
            Some(_) => Self::new(codec, codec.py().None().bind(codec.py())),
            None => Self::omitted(codec),
        }
    }

    pub fn omitted(codec: &Bound<'_, Codec>) -> PyResult<Self> {
        let py = codec.py();
        let payload = PyBytes::new(py, b"");
        let planned = planner::plan(py.None().bind(py), Scope::Any)?;
        Ok(Self { decoded: Decoded::new(codec, planned, &payload)?, payload: payload.unbind() })
    }

    pub fn bytes(&self, py: Python<'_>) -> &[u8] {
        self.payload.as_bytes(py)
    }
}

impl Decoded {
    pub fn from_entry(codec: &Bound<'_, Codec>, entry: &herdgate::Entry) -> PyResult<Py<Self>> {
        if is_omitted(entry) {
            return Ok(Packed::omitted(codec)?.decoded);
        }
        if codec.get().name == herdgate::http::CODEC {
            let page = Bound::new(codec.py(), Page::open(entry)?)?;
            let planned = Planned::shared(&page, entry.bytes().len());
            return Self::new(codec, planned, &PyBytes::new(codec.py(), b""));
        }
        let payload = PyBytes::new(codec.py(), entry.bytes());
        Self::new(codec, planner::plan(&codec.get().decode(&payload)?, Scope::Any)?, &payload)
    }

    /// Gives the decoded value itself rather than a copy, so it must serve one caller, once.
    pub fn for_one_caller(codec: &Bound<'_, Codec>, entry: &herdgate::Entry) -> PyResult<Py<Self>> {
        if is_omitted(entry) {
            return Self::from_entry(codec, entry);
        }
        let payload = PyBytes::new(codec.py(), entry.bytes());
        let value = codec.get().decode(&payload)?;
        planner::check(&value, Scope::Any)?;
        Self::new(codec, Planned::shared(&value, 0), &payload)
    }

    /// The object to give a caller, if that takes no work.
    #[inline]
    pub fn ready(&self, share: bool) -> Option<&Py<PyAny>> {
        match &self.source {
            Source::Plan(Plan::Shared(value)) => Some(value),
            _ if share => self.shared.get(),
            _ => None,
        }
    }

    pub fn value<'py>(&self, py: Python<'py>, share: bool) -> PyResult<Object<'py>> {
        if let Some(value) = self.ready(share) {
            return Ok(value.bind(py).clone());
        }
        let copy = match &self.source {
            Source::Plan(plan) => plan.copy(py)?,
            Source::Payload(payload) => self.codec.get().decode(payload.bind(py))?,
        };
        if !share {
            return Ok(copy);
        }
        let shared = self.shared.get_or_init(|| copy.clone().unbind());
        Ok(shared.bind(py).clone())
    }

    /// Roughly the memory that this holds.
    pub fn bytes(&self) -> usize {
        self.bytes * (1 + usize::from(self.shared.get().is_some()))
    }

    fn new(codec: &Bound<'_, Codec>, planned: Planned, payload: &Bound<'_, PyBytes>) -> PyResult<Py<Self>> {
        let source = match planned.plan {
            Some(plan) => Source::Plan(plan),
            None => Source::Payload(payload.clone().unbind()),
        };
        let decoded = Self {
            codec: codec.clone().unbind(),
            source,
            shared: OnceLock::new(),
            bytes: planned.bytes.max(payload.as_bytes().len()),
            is_plain: planned.is_plain,
        };
        Py::new(codec.py(), decoded)
    }
}

#[pymethods]
impl Decoded {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.codec)?;
        visit.call(self.shared.get())?;
        match &self.source {
            Source::Plan(plan) if !self.is_plain => plan.traverse(visit),
            _ => Ok(()),
        }
    }
}

/// Whether the entry says "not found" and holds no value, not even `None`.
pub fn is_omitted(entry: &herdgate::Entry) -> bool {
    !entry.is_found() && entry.bytes().is_empty()
}
