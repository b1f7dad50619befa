//! Converts the core's errors to Python exceptions, and a fetcher's exception to a core error.

use std::fmt;

use herdgate::{Error, ErrorKind};
use pyo3::exceptions::PyBaseException;
use pyo3::import_exception;
use pyo3::prelude::*;
use pyo3::types::PyTraceback;

use crate::ffi::objects::Object;

import_exception!(herdgate._errors, HerdgateError);
import_exception!(herdgate._errors, InvalidOption);
import_exception!(herdgate._errors, InvalidKey);
import_exception!(herdgate._errors, InvalidValue);
import_exception!(herdgate._errors, LimitExceeded);
import_exception!(herdgate._errors, FetchTimeout);
import_exception!(herdgate._errors, FetchFailed);
import_exception!(herdgate._errors, Overloaded);
import_exception!(herdgate._errors, RecursiveFetch);
import_exception!(herdgate._errors, Unconfirmed);
import_exception!(herdgate._errors, Closed);

pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}

/// Wraps a fetcher's exception, for the core to hand to the flight's callers.
pub fn failure(py: Python<'_>, error: PyErr) -> Error {
    let class = error.get_type(py).qualname().map_or_else(|_| "an exception".into(), |name| name.to_string());
    // Only herdgate's own messages are sure to hold no secret.
    let name = if error.is_instance_of::<HerdgateError>(py) { format!("{class}: {}", error.value(py)) } else { class };
    let traceback = error.traceback(py).map(Bound::unbind);
    Error::fetcher_raising(&name, FetcherException { traceback, exception: error.into_value(py) })
}

/// Returns the name of an object's class, for messages.
pub fn class_name(object: &Object<'_>) -> String {
    let name = object.get_type().fully_qualified_name();
    name.map_or_else(|_| "object".into(), |name| name.to_string())
}

pub fn exception(py: Python<'_>, error: &Error) -> PyErr {
    if let Some(raised) = error.cause().and_then(|c| c.downcast_ref::<FetcherException>()) {
        let exception = PyErr::from_value(raised.exception.bind(py).clone().into_any());
        exception.set_traceback(py, raised.traceback.as_ref().map(|t| t.bind(py).clone()));
        return exception;
    }
    let message = error.message().to_owned();
    match error.kind() {
        ErrorKind::InvalidOption => InvalidOption::new_err(message),
        ErrorKind::InvalidKey => InvalidKey::new_err(message),
        ErrorKind::InvalidValue => InvalidValue::new_err(message),
        ErrorKind::LimitExceeded => LimitExceeded::new_err(message),
        ErrorKind::FetchTimeout => FetchTimeout::new_err(message),
        ErrorKind::FetchFailed => FetchFailed::new_err(message),
        ErrorKind::Overloaded => Overloaded::new_err(message),
        ErrorKind::RecursiveFetch => RecursiveFetch::new_err(message),
        ErrorKind::Unconfirmed => Unconfirmed::new_err(message),
        ErrorKind::Closed => Closed::new_err(message),
        _ => HerdgateError::new_err(message),
    }
}

#[derive(Debug)]
struct FetcherException {
    exception: Py<PyBaseException>,
    /// The fetcher's traceback. It is restored for each caller, or the shared exception would collect all their frames.
    traceback: Option<Py<PyTraceback>>,
}

impl fmt::Display for FetcherException {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the fetcher raised an exception")
    }
}

impl std::error::Error for FetcherException {}
