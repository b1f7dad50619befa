//! HTTP responses as cached values. The core encodes and decodes them.

use std::sync::OnceLock;

use herdgate::{Entry, Value, http};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::InvalidValue;

/// A stored response, which all of its callers share.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Page {
    pub page: http::Page,
    /// The body, copied out of the core by the first answer that needs it.
    pub body: OnceLock<Py<PyBytes>>,
}

/// A fetcher's result that the core has already encoded.
#[pyclass(frozen, module = "herdgate._native")]
pub struct EncodedPage(pub Value);

impl Page {
    pub fn decode(entry: &Entry) -> PyResult<Self> {
        let page = http::Page::open(entry).ok_or_else(|| InvalidValue::new_err("the entry is not a response"))?;
        Ok(Self { page, body: OnceLock::new() })
    }
}
