//! Keeps a crafted pickle from overflowing the stack.
//!
//! CPython hashes a tuple in a tuple, and frees a `deque` or `defaultdict` in another, by recursion
//! with no check. A pickle can build such chains in any order, so each link is noted as it is made.

use foldhash::HashMap;
use herdgate::limits::NESTING;
use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

use crate::ffi::objects::Object;

/// Pickle wraps an object's arguments and state in containers, so one level of a value takes several.
const DEEPEST: usize = 4 * NESTING;

/// Links by address. Holding them keeps addresses unique.
#[derive(Default)]
pub struct Chains<'py>(HashMap<usize, (Object<'py>, Link)>);

#[derive(Clone, Copy, Default)]
struct Link {
    /// The length of the longest chain inside this object.
    below: usize,
    /// Whether it is inside another object, whose count would be wrong if this one's grew.
    is_inner: bool,
}

impl<'py> Chains<'py> {
    /// Notes a new object, if it is a tuple of any class.
    pub fn made(&mut self, object: &Object<'py>) -> PyResult<()> {
        let Ok(tuple) = object.cast::<PyTuple>() else { return Ok(()) };
        // A constructor may give back a tuple that has been noted already.
        if self.0.contains_key(&(tuple.as_ptr() as usize)) {
            return Ok(());
        }
        let mut inner = tuple.iter_borrowed().filter(|item| item.is_instance_of::<PyTuple>());
        inner.try_for_each(|inner| self.link(object, &inner))
    }

    /// Notes that `item` is about to go into `container`.
    pub fn put(&mut self, container: &Object<'py>, item: &Object<'py>) -> PyResult<()> {
        match is_freed_recursively(item)? && is_freed_recursively(container)? {
            true => self.link(container, item),
            false => Ok(()),
        }
    }

    fn link(&mut self, outer: &Object<'py>, inner: &Object<'py>) -> PyResult<()> {
        let inner = self.note(inner);
        inner.is_inner = true;
        let below = deeper(inner.below)?;
        let outer = self.note(outer);
        if outer.is_inner && below > outer.below {
            return Err(PyRecursionError::new_err("a deque or defaultdict contains itself"));
        }
        outer.below = outer.below.max(below);
        Ok(())
    }

    fn note(&mut self, object: &Object<'py>) -> &mut Link {
        &mut self.0.entry(object.as_ptr() as usize).or_insert_with(|| (object.clone(), Link::default())).1
    }
}

/// Returns the depth of a container whose deepest item has this one.
#[inline]
pub fn deeper(depth: usize) -> PyResult<usize> {
    if depth < DEEPEST { Ok(depth + 1) } else { Err(PyRecursionError::new_err("the pickle is nested too deeply")) }
}

fn is_freed_recursively(object: &Object<'_>) -> PyResult<bool> {
    static DEQUE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    static DEFAULT_DICT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = object.py();
    Ok(object.is_exact_instance(DEQUE.import(py, "collections", "deque")?)
        || object.is_exact_instance(DEFAULT_DICT.import(py, "collections", "defaultdict")?))
}
