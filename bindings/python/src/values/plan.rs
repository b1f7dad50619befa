//! A plan makes copies of one value. It holds a template of each container, makes a shallow copy of
//! that, and fills in copies of the mutable children. Immutable parts are shared.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyList, PySet, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::ffi::objects::{self, BareClass, Object};
use crate::ffi::{gc, prefetch};

/// How many parts ahead a template's items are prefetched. The template itself comes twice as early.
const AHEAD: usize = 8;

pub enum Plan {
    /// The value is immutable.
    Shared(Py<PyAny>),
    Parts {
        /// The value's containers, each followed by its children.
        parts: Box<[Part]>,
        /// The addresses of the dicts' keys and items, whose reference counts a copy raises. They are only prefetched.
        leaves: Box<[usize]>,
    },
}

pub struct Part {
    pub make: Make,
    pub children: u32,
    /// The part's position, if its parent is a list.
    pub index: u32,
    /// The part's key in a dict, or its attribute in an instance. An instance's child without a name is
    /// a pair: a function that restores state, and that state.
    pub name: Option<Py<PyAny>>,
}

/// How a part is made.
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
                let leaves_per_part = leaves.len().div_ceil(parts.len());
                let mut builder = Builder { py, parts, copies: true, leaves, leaves_per_part };
                parts.iter().take(2 * AHEAD).for_each(Part::prefetch_template);
                builder.prefetch_leaves(AHEAD);
                parts.iter().take(AHEAD).for_each(Part::prefetch_items);
                builder.build()
            }
        }
    }

    /// Makes a single copy out of the templates themselves, which must not have been untracked.
    pub fn into_value(self, py: Python<'_>) -> PyResult<Object<'_>> {
        match self {
            Self::Shared(value) => Ok(value.into_bound(py)),
            Self::Parts { parts, .. } => {
                Builder { py, parts: &parts, copies: false, leaves: &[], leaves_per_part: 0 }.build()
            }
        }
    }

    /// Hides its lists and dicts from the garbage collector.
    pub fn untrack(&self, py: Python<'_>) {
        let Self::Parts { parts, .. } = self else { return };
        for part in parts {
            match &part.make {
                Make::List(template) => gc::untrack(template.bind(py)),
                Make::Dict(template) => gc::untrack(template.bind(py)),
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
    fn prefetch_template(&self) {
        self.make.object().inspect(|object| prefetch::object(object));
    }

    #[inline(always)]
    fn prefetch_items(&self) {
        match &self.make {
            Make::Dict(template) => prefetch::dict_items(template),
            Make::List(template) => prefetch::list_items(template),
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

struct Builder<'a, 'py> {
    py: Python<'py>,
    /// The parts that are yet to be built.
    parts: &'a [Part],
    /// Whether the templates are copied. Otherwise they become the value itself.
    copies: bool,
    /// The leaves that are yet to be prefetched.
    leaves: &'a [usize],
    leaves_per_part: usize,
}

impl<'a, 'py> Builder<'a, 'py> {
    fn build(mut self) -> PyResult<Object<'py>> {
        Ok(self.next()?.1)
    }

    /// Builds the next part, with its children.
    #[inline(always)]
    fn next(&mut self) -> PyResult<(&'a Part, Object<'py>)> {
        if self.copies {
            self.parts.get(2 * AHEAD).inspect(|part| part.prefetch_template());
            self.parts.get(AHEAD).inspect(|part| part.prefetch_items());
            self.prefetch_leaves(1);
        }
        let part = self.parts.split_off_first().expect("a plan has each part's children");
        // Most parts are dicts without children, and those take no call of their own.
        let Make::Dict(template) = &part.make else { return Ok((part, self.make(part)?)) };
        let dict = if self.copies { template.bind(self.py).copy()? } else { template.bind(self.py).clone() };
        if part.children > 0 {
            self.fill_dict(&dict, part.children)?;
        }
        Ok((part, dict.into_any()))
    }

    fn fill_dict(&mut self, dict: &Bound<'py, PyDict>, children: u32) -> PyResult<()> {
        for _ in 0..children {
            let (child, value) = self.next()?;
            dict.set_item(child.name.as_ref().expect("a dict's children have names"), value)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn prefetch_leaves(&mut self, parts: usize) {
        let (due, later) = self.leaves.split_at(self.leaves.len().min(parts * self.leaves_per_part));
        due.iter().copied().for_each(prefetch::reference_count);
        self.leaves = later;
    }

    fn make(&mut self, part: &Part) -> PyResult<Object<'py>> {
        let py = self.py;
        Ok(match &part.make {
            Make::List(template) => {
                let list =
                    if self.copies { template.bind(py).get_slice(0, usize::MAX) } else { template.bind(py).clone() };
                for _ in 0..part.children {
                    let (child, value) = self.next()?;
                    list.set_item(child.index as usize, value)?;
                }
                list.into_any()
            }
            Make::Set(template) if self.copies => objects::copy_set(template.bind(py))?.into_any(),
            Make::ByteArray(template) if self.copies => PyByteArray::from(template.bind(py))?.into_any(),
            Make::Tuple => self.tuple(part.children)?,
            Make::Bare(class) => self.restore(class.allocate(py)?, part.children)?,
            Make::Call(make) => {
                let arguments = self.next()?.1.cast_into::<PyTuple>()?;
                self.restore(objects::call(make.bind(py), arguments)?, part.children - 1)?
            }
            shared => shared.object().expect("only a tuple has no object").bind(py).clone(),
        })
    }

    fn tuple(&mut self, children: u32) -> PyResult<Object<'py>> {
        let items = (0..children).map(|_| Ok(self.next()?.1)).collect::<PyResult<Vec<_>>>()?;
        Ok(PyTuple::new(self.py, items)?.into_any())
    }

    /// Gives an instance its state, as unpickling would.
    fn restore(&mut self, instance: Object<'py>, children: u32) -> PyResult<Object<'py>> {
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
