//! A plan for making copies of one value: shallow copies of its containers, with their mutable
//! children replaced by copies in turn. Immutable parts are shared.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyList, PySet, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::host::{self, Object};

pub enum Plan {
    Shared(Py<PyAny>),
    List(Py<PyList>, Box<[(usize, Plan)]>),
    Dict(Py<PyDict>, Box<[(Py<PyAny>, Plan)]>),
    Set(Py<PySet>),
    Tuple(Box<[Plan]>),
    ByteArray(Py<PyByteArray>),
    Instance(Box<Instance>),
}

/// An object of any other class, rebuilt as unpickling would.
pub struct Instance {
    pub make: Py<PyAny>,
    pub arguments: Plan,
    pub attributes: Box<[(Py<PyAny>, Plan)]>,
    /// A function to call with the new object and a copy of its state.
    pub restore: Option<(Py<PyAny>, Plan)>,
}

impl Plan {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_))
    }

    pub fn copy<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        Ok(match self {
            Self::Shared(value) => value.bind(py).clone(),
            Self::List(original, children) => {
                let list = original.bind(py).get_slice(0, usize::MAX);
                for (index, child) in children {
                    list.set_item(*index, child.copy(py)?)?;
                }
                list.into_any()
            }
            Self::Dict(original, children) => {
                let dict = original.bind(py).copy()?;
                for (key, child) in children {
                    dict.set_item(key, child.copy(py)?)?;
                }
                dict.into_any()
            }
            Self::Set(original) => host::copy_set(original.bind(py))?,
            Self::Tuple(items) => {
                let items = items.iter().map(|item| item.copy(py));
                PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any()
            }
            Self::ByteArray(original) => PyByteArray::from(original.bind(py))?.into_any(),
            Self::Instance(instance) => instance.copy(py)?,
        })
    }

    /// Hides its lists and dicts from the garbage collector.
    pub fn untrack(&self, py: Python<'_>) {
        match self {
            Self::List(original, children) => {
                host::untrack(original.bind(py));
                children.iter().for_each(|(_, child)| child.untrack(py));
            }
            Self::Dict(original, children) => {
                host::untrack(original.bind(py));
                children.iter().for_each(|(_, child)| child.untrack(py));
            }
            Self::Tuple(items) => items.iter().for_each(|item| item.untrack(py)),
            _ => {}
        }
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match self {
            Self::Shared(value) => visit.call(value),
            Self::List(original, children) => {
                visit.call(original)?;
                children.iter().try_for_each(|(_, c)| c.traverse(visit))
            }
            Self::Dict(original, children) => {
                visit.call(original)?;
                traverse_named(children, visit)
            }
            Self::Set(original) => visit.call(original),
            Self::Tuple(items) => items.iter().try_for_each(|item| item.traverse(visit)),
            Self::ByteArray(original) => visit.call(original),
            Self::Instance(instance) => instance.traverse(visit),
        }
    }
}

impl Instance {
    fn copy<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let arguments = self.arguments.copy(py)?.cast_into::<PyTuple>()?;
        let object = host::call(self.make.bind(py), arguments)?;
        for (name, value) in &self.attributes {
            host::set_attribute(&object, name.bind(py), &value.copy(py)?)?;
        }
        if let Some((restore, state)) = &self.restore {
            host::call(restore.bind(py), (&object, state.copy(py)?))?;
        }
        Ok(object)
    }

    fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.make)?;
        self.arguments.traverse(visit)?;
        if let Some((restore, state)) = &self.restore {
            visit.call(restore)?;
            state.traverse(visit)?;
        }
        traverse_named(&self.attributes, visit)
    }
}

fn traverse_named(named: &[(Py<PyAny>, Plan)], visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
    named.iter().try_for_each(|(name, child)| {
        visit.call(name)?;
        child.traverse(visit)
    })
}
