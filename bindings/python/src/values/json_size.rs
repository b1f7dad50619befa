//! Finds a lower bound for the length of a value's JSON, without writing it.
//!
//! JSON repeats an object wherever the value holds it, so a small value can have a huge text.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};

use crate::ffi::objects::{self, Object};
use crate::values::planner::within_limit;

/// The length from which a text is checked for repeats.
const LONG_TEXT: usize = 256;
/// The references to an object that one container holds, counting the walk's own.
const HELD_ONCE: isize = 2;

/// Returns the length, and how much of it repeats objects that came earlier.
#[pyfunction]
pub fn json_size(value: &Object<'_>) -> PyResult<(usize, usize)> {
    let mut walk = Walk::default();
    Ok((walk.size(value, 0)?, walk.repeated))
}

#[derive(Default)]
struct Walk<'py> {
    /// Sizes by address. Holding the objects keeps addresses unique.
    seen: HashMap<usize, (Object<'py>, usize)>,
    repeated: usize,
}

impl<'py> Walk<'py> {
    fn size(&mut self, value: &Object<'py>, depth: usize) -> PyResult<usize> {
        let text = value.cast::<PyString>().ok().and_then(|text| text.len().ok());
        if let Some(length @ ..LONG_TEXT) = text {
            return Ok(length + 2);
        }
        if value.cast::<PyInt>().ok().and_then(objects::small_integer).is_some() {
            return Ok(1);
        }
        let (address, may_recur) = (value.as_ptr() as usize, objects::references(value) > HELD_ONCE);
        if may_recur && let Some((_, size)) = self.seen.get(&address) {
            self.repeated = self.repeated.saturating_add(*size);
            return Ok(*size);
        }
        let size = if let Some(length) = text {
            length + 2
        } else if let Ok(dict) = value.cast::<PyDict>() {
            self.container(objects::items(dict).flat_map(|(name, item)| [name, item]), depth)?
        } else if let Ok(list) = value.cast::<PyList>() {
            self.container(list.iter(), depth)?
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            self.container(tuple.iter(), depth)?
        } else if value.is_exact_instance_of::<PyInt>() {
            // A decimal digit holds less than four bits.
            value.call_method0("bit_length")?.extract::<usize>()? / 4
        } else {
            return Ok(3);
        };
        if may_recur {
            self.seen.insert(address, (value.clone(), size));
        }
        Ok(size)
    }

    fn container(&mut self, mut items: impl Iterator<Item = Object<'py>>, depth: usize) -> PyResult<usize> {
        let depth = within_limit(depth + 1)?;
        items.try_fold(1usize, |size, item| Ok(size.saturating_add(self.size(&item, depth)?).saturating_add(1)))
    }
}
