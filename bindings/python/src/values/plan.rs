//! A plan for making copies of one value: shallow copies of its containers' templates, whose mutable
//! children are filled in with copies in turn. Immutable parts are shared.
//!
//! A cached value has mostly left the processor's cache by its next hit. So the parts lie in one
//! array, and their templates are fetched ahead.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyList, PySet, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::ffi::objects::{self, BareClass, Object};
use crate::ffi::prefetch;
use crate::ffi::raised::Fallible;

/// How many parts ahead a template's contents are fetched. The template itself comes twice as early.
const AHEAD: usize = 8;

pub enum Plan {
    Shared(Py<PyAny>),
    Parts {
        /// Each is followed by its children's.
        parts: Box<[Part]>,
        /// The addresses of what the dicts hold, whose counts a copy has to raise. They are only hints.
        leaves: Box<[usize]>,
    },
}

pub struct Part {
    pub make: Make,
    pub children: u32,
    /// Where it goes in a list.
    pub index: u32,
    /// Where it goes in a dict or an instance. An instance's nameless child is a pair: a function,
    /// and the state to call it with.
    pub name: Option<Py<PyAny>>,
}

pub enum Make {
    Shared(Py<PyAny>),
    List(Py<PyList>),
    Dict(Py<PyDict>),
    Set(Py<PySet>),
    ByteArray(Py<PyByteArray>),
    Tuple,
    Bare(BareClass),
    /// An instance, from a call with the arguments that its first child gives.
    Call(Py<PyAny>),
}

impl Plan {
    #[inline]
    pub fn copy<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        match self {
            Self::Shared(value) => Ok(value.bind(py).clone()),
            Self::Parts { parts, leaves } => {
                let mut builder = Builder::<true> { py, parts, leaves, pace: leaves.len().div_ceil(parts.len()) };
                parts.iter().take(2 * AHEAD).for_each(Part::fetch_template);
                builder.fetch_leaves(AHEAD);
                parts.iter().take(AHEAD).for_each(Part::fetch_contents);
                builder.build()
            }
        }
    }

    /// The only copy, which is made of the templates themselves. They must not be untracked.
    pub fn into_value(self, py: Python<'_>) -> PyResult<Object<'_>> {
        match self {
            Self::Shared(value) => Ok(value.into_bound(py)),
            Self::Parts { parts, .. } => Builder::<false> { py, parts: &parts, leaves: &[], pace: 0 }.build(),
        }
    }

    /// Hides its lists and dicts from the garbage collector.
    pub fn untrack(&self, py: Python<'_>) {
        let Self::Parts { parts, .. } = self else { return };
        for part in parts {
            match &part.make {
                Make::List(template) => objects::untrack(template.bind(py)),
                Make::Dict(template) => objects::untrack(template.bind(py)),
                _ => {}
            }
        }
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match self {
            Self::Shared(value) => visit.call(value),
            Self::Parts { parts, .. } => parts.iter().try_for_each(|part| {
                visit.call(&part.name)?;
                visit.call(part.make.object())
            }),
        }
    }
}

impl Part {
    #[inline(always)]
    fn fetch_template(&self) {
        self.make.object().inspect(|object| prefetch::object(object));
    }

    #[inline(always)]
    fn fetch_contents(&self) {
        match &self.make {
            Make::Dict(template) => prefetch::dict_items(template),
            Make::List(template) => prefetch::list_items(template),
            Make::Set(template) => prefetch::set_items(template),
            _ => {}
        }
    }
}

impl Make {
    #[inline(always)]
    fn object(&self) -> Option<&Py<PyAny>> {
        match self {
            Self::Shared(object) | Self::Call(object) => Some(object),
            Self::List(template) => Some(template.as_any()),
            Self::Dict(template) => Some(template.as_any()),
            Self::Set(template) => Some(template.as_any()),
            Self::ByteArray(template) => Some(template.as_any()),
            Self::Bare(class) => Some(class.as_any()),
            Self::Tuple => None,
        }
    }
}

/// Unless it `COPIES` the templates, it uses them up.
struct Builder<'a, 'py, const COPIES: bool> {
    py: Python<'py>,
    /// Those that are yet to be built.
    parts: &'a [Part],
    /// Those that are yet to be fetched, and how many for each part.
    leaves: &'a [usize],
    pace: usize,
}

impl<'a, 'py, const COPIES: bool> Builder<'a, 'py, COPIES> {
    #[inline(always)]
    fn build(mut self) -> PyResult<Object<'py>> {
        self.next().map(|(_, value)| value).map_err(|raised| raised.into_error(self.py))
    }

    /// Builds the next part, with its children.
    #[inline(always)]
    fn next(&mut self) -> Fallible<(&'a Part, Object<'py>)> {
        let py = self.py;
        if COPIES {
            self.parts.get(2 * AHEAD).inspect(|part| part.fetch_template());
            self.parts.get(AHEAD).inspect(|part| part.fetch_contents());
            self.fetch_leaves(1);
        }
        let part = self.parts.split_off_first().expect("a plan has each part's children");
        let value = match &part.make {
            Make::Dict(template) => {
                let dict = if COPIES { objects::copy_dict(template.bind(py))? } else { template.bind(py).clone() };
                if part.children > 0 {
                    self.fill_dict(&dict, part.children)?;
                }
                dict.into_any()
            }
            Make::Shared(value) => value.bind(py).clone(),
            _ => self.other(part)?,
        };
        Ok((part, value))
    }

    #[inline(always)]
    fn fetch_leaves(&mut self, parts: usize) {
        let (due, later) = self.leaves.split_at(self.leaves.len().min(parts * self.pace));
        due.iter().for_each(|leaf| prefetch::count_at(*leaf));
        self.leaves = later;
    }

    fn fill_dict(&mut self, dict: &Bound<'py, PyDict>, children: u32) -> Fallible<()> {
        for _ in 0..children {
            let (child, value) = self.next()?;
            objects::put(dict, child.name.as_ref().expect("a dict's children have names").bind(self.py), &value)?;
        }
        Ok(())
    }

    fn other(&mut self, part: &Part) -> Fallible<Object<'py>> {
        let py = self.py;
        Ok(match &part.make {
            Make::List(template) => {
                let list = if COPIES { template.bind(py).get_slice(0, usize::MAX) } else { template.bind(py).clone() };
                for _ in 0..part.children {
                    let (child, value) = self.next()?;
                    list.set_item(child.index as usize, value)?;
                }
                list.into_any()
            }
            Make::Set(template) if COPIES => objects::copy_set(template.bind(py))?.into_any(),
            Make::ByteArray(template) if COPIES => PyByteArray::from(template.bind(py))?.into_any(),
            Make::Tuple => self.tuple(part.children)?,
            Make::Bare(class) => self.restore(class.allocate(py)?, part.children)?,
            Make::Call(make) => {
                let arguments = self.next()?.1.cast_into::<PyTuple>()?;
                self.restore(objects::call(make.bind(py), arguments)?, part.children - 1)?
            }
            as_it_is => as_it_is.object().expect("only a tuple has no object").bind(py).clone(),
        })
    }

    fn tuple(&mut self, children: u32) -> Fallible<Object<'py>> {
        let items = (0..children).map(|_| Ok(self.next()?.1)).collect::<Fallible<Vec<_>>>()?;
        Ok(PyTuple::new(self.py, items)?.into_any())
    }

    /// Gives an instance its state, as unpickling would.
    fn restore(&mut self, instance: Object<'py>, children: u32) -> Fallible<Object<'py>> {
        for _ in 0..children {
            let (child, value) = self.next()?;
            match &child.name {
                Some(name) => objects::set_attribute(&instance, name.bind(self.py), &value)?,
                None => drop(objects::call(&value.get_item(0)?, (&instance, value.get_item(1)?))?),
            }
        }
        Ok(instance)
    }
}
