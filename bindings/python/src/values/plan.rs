//! A plan makes copies of one value. It holds a template of each container, makes a shallow copy of
//! that, and fills in copies of the mutable children. Immutable parts are shared.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyList, PySet, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::ffi::gc;
use crate::ffi::objects::{self, BareClass, Object};

pub enum Plan {
    /// The value is immutable.
    Shared(Py<PyAny>),
    /// The value's containers, each followed by its children.
    Parts(Box<[Part]>),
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
            Self::Parts(parts) => Builder { py, parts, copies: true }.build(),
        }
    }

    /// Makes a single copy out of the templates themselves, which must not have been untracked.
    pub fn into_value(self, py: Python<'_>) -> PyResult<Object<'_>> {
        match self {
            Self::Shared(value) => Ok(value.into_bound(py)),
            Self::Parts(parts) => Builder { py, parts: &parts, copies: false }.build(),
        }
    }

    /// Hides its lists and dicts from the garbage collector.
    pub fn untrack(&self, py: Python<'_>) {
        let Self::Parts(parts) = self else { return };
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
            Self::Parts(parts) => parts.iter().try_for_each(|part| {
                visit.call(&part.name)?;
                visit.call(part.make.object())
            }),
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
}

impl<'a, 'py> Builder<'a, 'py> {
    fn build(mut self) -> PyResult<Object<'py>> {
        Ok(self.next()?.1)
    }

    /// Builds the next part, with its children.
    #[inline(always)]
    fn next(&mut self) -> PyResult<(&'a Part, Object<'py>)> {
        let part = self.parts.split_off_first().expect("a plan has each part's children");
        Ok((part, self.make(part)?))
    }

    fn make(&mut self, part: &Part) -> PyResult<Object<'py>> {
        let py = self.py;
        Ok(match &part.make {
            Make::Dict(template) => {
                let dict = if self.copies { template.bind(py).copy()? } else { template.bind(py).clone() };
                for _ in 0..part.children {
                    let (child, value) = self.next()?;
                    dict.set_item(child.name.as_ref().expect("a dict's children have names"), value)?;
                }
                dict.into_any()
            }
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
