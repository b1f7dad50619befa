//! The native side of a decorated function. It takes a call's arguments to a hit, or to a first step.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::call::fetch;
use crate::call::lookup::{Item, Lookup, Next};
use crate::ffi::fastcall::{Fastcall, attached};
use crate::ffi::objects::Object;
use crate::hit::packed_arguments::PackedArguments;
use crate::hit::view::{View, miss};
use crate::keys::key::Key;
use crate::keys::splits;
use crate::keys::tags::TagsId;
use crate::keys::template::Template;

/// Its methods take a call's *fields*: the values that its key's template needs, then any others that its tags need,
/// and last the inputs of its `key` function.
#[pyclass(frozen, module = "herdgate._native")]
pub struct CachedFunction {
    view: Py<View>,
    key: Py<Template>,
    /// The tags' templates, each with the positions of its own fields among the call's.
    tags: Vec<(Py<Template>, Vec<usize>)>,
    /// How many of the fields are inputs of a `key` function.
    inputs: usize,
    /// Tells this function's shortcuts from those of others.
    serial: u32,
}

#[pymethods]
impl CachedFunction {
    #[new]
    fn new(view: Py<View>, key: Py<Template>, tags: Vec<(Py<Template>, Vec<usize>)>, inputs: usize) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self { view, key, tags, inputs, serial: MADE.fetch_add(1, Relaxed) }
    }

    /// Like `View.lookup`, for a call's fields. `arguments` are for the fetcher.
    fn lookup(
        &self,
        fields: &Bound<'_, PyTuple>,
        blocking: bool,
        private: bool,
        arguments: Py<PyTuple>,
    ) -> PyResult<Next> {
        let values: SmallVec<[Object<'_>; 4]> = fields.iter().collect();
        let key = self.key(&values)?;
        let tags = self.tags(&values).map(|tag| Ok(tag?.as_str().into())).collect::<PyResult<_>>()?;
        let item = Item::new(key.as_str(), tags, None).with_variant(key.variant);
        let mut lookup = Lookup::of_item(self.view.bind(fields.py()), item);
        lookup.arguments = Some(arguments);
        lookup.read_through(fields.py(), blocking, private)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.key)?;
        visit.call(&self.view)
    }
}

impl Fastcall for CachedFunction {
    const NAME: &'static CStr = c"hit";

    /// Returns the value for a call's fields if a ticket serves it, or else `...`.
    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, fields: &[Object<'py>]) -> PyResult<Object<'py>> {
        if fetch::is_inside(py)? {
            return Ok(miss(py));
        }
        let (view, mut packed) = (self.view.get(), PackedArguments::new(self.serial));
        if self.pack(fields, &mut packed).is_none() {
            return self.hit_by_key(py, fields, None);
        }
        match view.table.get().shortcut(py, &view.cache, &view.observer, &packed) {
            Some(held) => view.serve(held),
            None => self.hit_by_key(py, fields, Some(&packed)),
        }
    }
}

impl CachedFunction {
    /// Writes the key and tries its ticket. A hit leaves a shortcut for the next call with these arguments.
    #[inline(never)]
    fn hit_by_key<'py>(
        &self,
        py: Python<'py>,
        fields: &[Object<'py>],
        packed: Option<&PackedArguments>,
    ) -> PyResult<Object<'py>> {
        let (key, mut tags) = (self.key(fields)?, TagsId::NONE);
        for tag in self.tags(fields) {
            tags.add(&tag?.text);
        }
        // Writing the key may run Python code. If that changed an argument, the shortcut would lead to a wrong value.
        let mut again = PackedArguments::new(self.serial);
        let packed = packed.filter(|packed| self.pack(fields, &mut again).is_some() && again == **packed);
        if key.variant.is_empty() {
            return self.view.get().hit(py, &key.text, tags, packed);
        }
        attached(py, || self.view.get().with_variant(py, &key.variant).hit(py, &key.text, tags, packed))
    }

    #[inline(always)]
    fn key(&self, fields: &[Object<'_>]) -> PyResult<Key> {
        let template = self.key.get();
        let mut key = template.write(fields.get(..template.field_count()).unwrap_or(fields))?;
        if let ([text, ..], inputs @ [_, ..]) = self.split(fields) {
            splits::distinguish(text, inputs, &mut key.variant)?;
        }
        Ok(key)
    }

    #[inline(always)]
    fn pack(&self, fields: &[Object<'_>], packed: &mut PackedArguments) -> Option<()> {
        if self.inputs == 0 {
            return packed.write(fields, self.key.get().typed);
        }
        self.pack_with_inputs(fields, packed)
    }

    #[inline(never)]
    fn pack_with_inputs(&self, fields: &[Object<'_>], packed: &mut PackedArguments) -> Option<()> {
        let (fields, inputs) = self.split(fields);
        packed.write(fields, false)?;
        inputs.iter().try_for_each(|input| packed.write_input(input, splits::DEPTH))
    }

    /// Returns the fields of the templates, and the inputs of the `key` function.
    #[inline(always)]
    fn split<'a, 'py>(&self, fields: &'a [Object<'py>]) -> (&'a [Object<'py>], &'a [Object<'py>]) {
        fields.split_at(fields.len().saturating_sub(self.inputs))
    }

    fn tags(&self, fields: &[Object<'_>]) -> impl Iterator<Item = PyResult<Key>> {
        self.tags.iter().map(|(template, positions)| {
            let values: SmallVec<[_; 4]> = positions.iter().filter_map(|at| fields.get(*at).cloned()).collect();
            template.get().write_tag(&values)
        })
    }
}
