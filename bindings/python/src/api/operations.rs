//! What the plain operations share: their arguments, and their answers as steps.

use std::borrow::Cow;

use herdgate::{Cache, Options, Pending};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBool;

use crate::call::forks;
use crate::call::steps::{Outcome, Wait};
use crate::errors::{InvalidValue, OrRaise, class_name};
use crate::ffi::objects::Object;
use crate::keys::tags;

/// The operation's answer, or a `Wait` for it.
pub fn begin_operation<T>(py: Python<'_>, mut pending: Pending<T>) -> PyResult<Object<'_>>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    forks::notice(py)?;
    if let Some(answer) = pending.try_take() {
        return answer.or_raise(py)?.into_bound_py_any(py);
    }
    let outcome = pending.map(|answer| Outcome::Reply(Box::new(|py| answer.into_py_any(py))));
    Wait::step(py, outcome, None)
}

/// The cache with a call's `tags` option laid over it.
pub fn tagged<'a>(cache: &'a Cache, tags: &Object<'_>) -> PyResult<Cow<'a, Cache>> {
    if tags.is_none() {
        return Ok(Cow::Borrowed(cache));
    }
    let options = Options::new().tags(tags::read(tags)?);
    cache.with(&options).map(Cow::Owned).or_raise(tags.py())
}

pub fn delta(delta: &Object<'_>) -> PyResult<i64> {
    let number = delta.extract().ok();
    let number = number.filter(|_| !delta.is_instance_of::<PyBool>());
    number.ok_or_else(|| {
        InvalidValue::new_err(format!(
            "`delta` must be an int that fits 64 bits, and this {} is not one",
            class_name(delta)
        ))
    })
}
