//! One walk over a value that makes its copy plan, estimates its size and checks its depth.

use foldhash::HashMap;
use herdgate::limits::NESTING;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple,
};
use pyo3::{PyTraverseError, PyVisit, intern};
use smallvec::SmallVec;

use crate::errors::LimitExceeded;
use crate::host::{self, CollectorPause, Object, exactly};
use crate::plan::{Instance, Plan};

/// Which values a walk takes on.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// What JSON always gives back unchanged.
    Json,
    /// What pickle always gives back unchanged.
    Plain,
    Any,
}

pub struct Planned {
    /// `None` if the value is out of scope, holds a mutable object twice, or holds one that only
    /// its codec can rebuild. The plan points into the value, so it lasts only until that changes.
    pub plan: Option<Plan>,
    /// Roughly the memory that the value takes.
    pub bytes: usize,
    /// Whether the value is plain data: it cannot lead back to the cache, and copying it runs no Python code.
    is_plain: bool,
}

impl Planned {
    /// Every caller gets the object itself.
    pub fn shared(value: &Object<'_>) -> Self {
        Self { plan: Some(shared(value)), bytes: 0, is_plain: false }
    }

    #[inline]
    pub fn copy<'py>(&self, py: Python<'py>) -> Option<PyResult<Object<'py>>> {
        let _pause = self.is_plain.then(|| CollectorPause::new(py));
        self.plan.as_ref().map(|plan| plan.copy(py))
    }

    /// For a value that nobody else has. Otherwise every full collection would walk through all
    /// that the cache holds.
    pub fn hide(&self, py: Python<'_>) {
        self.plan.iter().filter(|_| self.is_plain).for_each(|plan| plan.untrack(py));
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.plan.iter().filter(|_| !self.is_plain).try_for_each(|plan| plan.traverse(visit))
    }
}

pub fn plan(value: &Object<'_>, scope: Scope) -> PyResult<Planned> {
    let mut planner = Planner { scope, seen: HashMap::default(), complete: true, is_plain: true, bytes: 0 };
    let plan = planner.part(value, 0)?;
    Ok(Planned { plan: planner.complete.then_some(plan), bytes: planner.bytes, is_plain: planner.is_plain })
}

struct Planner<'py> {
    scope: Scope,
    /// Containers by address, and whether each is immutable. Holding them keeps addresses unique.
    seen: HashMap<usize, (Object<'py>, bool)>,
    complete: bool,
    is_plain: bool,
    bytes: usize,
}

/// `None` for a value that copies may share.
type Walked = PyResult<Option<Plan>>;
type Children<Name> = SmallVec<[(Name, Plan); 8]>;

/// What the allocator takes for a small object, such as a number.
const OBJECT_BYTES: usize = 32;
const CONTAINER_BYTES: usize = 80 + size_of::<(usize, Plan)>();

impl<'py> Planner<'py> {
    #[inline(always)]
    fn walk(&mut self, value: &Object<'py>, depth: usize) -> Walked {
        if let Some(text) = exactly::<PyString>(value) {
            self.bytes += 2 * OBJECT_BYTES + text.len()?;
        } else if value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>() {
            self.bytes += OBJECT_BYTES;
        } else if !value.is_none() && !value.is_exact_instance_of::<PyBool>() {
            return self.compound(value, depth + 1);
        }
        Ok(None)
    }

    fn compound(&mut self, value: &Object<'py>, depth: usize) -> Walked {
        if !self.complete && self.scope != Scope::Any {
            return Ok(None);
        }
        let address = value.as_ptr() as usize;
        // Most parts are held only by their container and by this walk, so they cannot be met twice.
        let may_recur = depth <= 1 || host::references(value) > 2;
        if may_recur {
            if let Some((_, immutable)) = self.seen.get(&address) {
                self.complete &= *immutable;
                return Ok(None);
            }
            self.seen.insert(address, (value.clone(), false));
        }
        self.bytes += CONTAINER_BYTES;
        let plan = if let Some(dict) = exactly::<PyDict>(value) {
            self.dict(dict, within_limit(depth)?)?
        } else if let Some(list) = exactly::<PyList>(value) {
            self.list(list, within_limit(depth)?)?
        } else if self.scope == Scope::Json {
            self.complete = false;
            None
        } else {
            self.beyond_json(value, depth)?
        };
        if may_recur && plan.is_none() {
            self.seen.insert(address, (value.clone(), true));
        }
        Ok(plan)
    }

    fn beyond_json(&mut self, value: &Object<'py>, depth: usize) -> Walked {
        if let Some(bytes) = exactly::<PyBytes>(value) {
            self.bytes += bytes.as_bytes().len();
            Ok(None)
        } else if let Some(tuple) = exactly::<PyTuple>(value) {
            self.tuple(tuple, within_limit(depth)?)
        } else if let Some(set) = exactly::<PySet>(value) {
            self.members(set, within_limit(depth)?)?;
            Ok(Some(Plan::Set(set.clone().unbind())))
        } else if value.is_exact_instance_of::<PyFrozenSet>() {
            self.members(value, within_limit(depth)?)?;
            Ok(None)
        } else if let Some(bytes) = exactly::<PyByteArray>(value) {
            self.bytes += bytes.len();
            Ok(Some(Plan::ByteArray(bytes.clone().unbind())))
        } else if self.scope == Scope::Plain {
            static IS_STANDARD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let is_standard = IS_STANDARD.import(value.py(), "herdgate._copying", "is_standard")?;
            self.complete &= host::call(is_standard, (value,))?.is_truthy()?;
            Ok(None)
        } else {
            self.instance(value, depth)
        }
    }

    fn list(&mut self, list: &Bound<'py, PyList>, depth: usize) -> Walked {
        self.bytes += 8 * list.len();
        let mut children = Children::new();
        for (index, item) in list.iter().enumerate() {
            if let Some(child) = self.walk(&item, depth)? {
                children.push((index, child));
            }
        }
        Ok(Some(Plan::List(list.clone().unbind(), children.into_boxed_slice())))
    }

    fn dict(&mut self, dict: &Bound<'py, PyDict>, depth: usize) -> Walked {
        self.bytes += 128.max(40 * dict.len());
        let mut children = Children::new();
        for (key, item) in host::items(dict) {
            if !key.is_exact_instance_of::<PyString>() {
                self.complete &= self.scope != Scope::Json;
                // The hash of another key may be Python code.
                self.is_plain &= key.is_exact_instance_of::<PyInt>();
            }
            self.immutable(&key, depth)?;
            if let Some(child) = self.walk(&item, depth)? {
                children.push((key.unbind(), child));
            }
        }
        Ok(Some(Plan::Dict(dict.clone().unbind(), children.into_boxed_slice())))
    }

    fn tuple(&mut self, tuple: &Bound<'py, PyTuple>, depth: usize) -> Walked {
        self.bytes += 8 * tuple.len();
        let items = tuple.iter().map(|item| self.part(&item, depth));
        let items = items.collect::<PyResult<Box<[_]>>>()?;
        Ok((!items.iter().all(Plan::is_shared)).then_some(Plan::Tuple(items)))
    }

    fn members(&mut self, set: &Object<'py>, depth: usize) -> PyResult<()> {
        self.bytes += 128 + 48 * set.len()?;
        for member in set.try_iter()? {
            self.immutable(&member?, depth)?;
        }
        Ok(())
    }

    /// A key or a set's member, which a copy cannot have replaced.
    #[inline]
    fn immutable(&mut self, value: &Object<'py>, depth: usize) -> PyResult<()> {
        if self.walk(value, depth)?.is_some() {
            self.complete = false;
        }
        Ok(())
    }

    fn instance(&mut self, value: &Object<'py>, depth: usize) -> Walked {
        static RECIPE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let recipe = RECIPE.import(value.py(), "herdgate._copying", "recipe")?;
        let recipe = host::call(recipe, (value,))?;
        if recipe.is_none() {
            return Ok(None);
        }
        self.is_plain = false;
        if let Some(immutable) = exactly::<PyBool>(&recipe) {
            self.complete &= immutable.is_true();
            return Ok(None);
        }
        let depth = within_limit(depth)?;
        let (make, arguments, attributes, restore): Recipe<'py> = recipe.extract()?;
        // An object is one level, with the containers that hold its arguments and attributes.
        let arguments = self.part(&arguments, depth - 1)?;
        if value.is_instance_of::<PyTuple>() && arguments.is_shared() && !value.hasattr("__dict__")? {
            return Ok(None);
        }
        let attributes = attributes.iter().map(|(name, attribute)| {
            let own_dict = name.eq(intern!(value.py(), "__dict__"))?;
            let plan = self.part(&attribute, depth - usize::from(own_dict))?;
            Ok((name.unbind(), plan))
        });
        let attributes = attributes.collect::<PyResult<_>>()?;
        let restore = match restore {
            Some((restore, state)) => Some((restore, self.part(&state, depth)?)),
            None => None,
        };
        Ok(Some(Plan::Instance(Box::new(Instance { make, arguments, attributes, restore }))))
    }

    fn part(&mut self, value: &Object<'py>, depth: usize) -> PyResult<Plan> {
        Ok(self.walk(value, depth)?.unwrap_or_else(|| shared(value)))
    }
}

/// See `Recipe` in `_copying.py`.
type Recipe<'py> = (Py<PyAny>, Object<'py>, Bound<'py, PyDict>, Option<(Py<PyAny>, Object<'py>)>);

fn shared(value: &Object<'_>) -> Plan {
    Plan::Shared(value.clone().unbind())
}

fn within_limit(depth: usize) -> PyResult<usize> {
    if depth > NESTING {
        let message = format!("the value is nested more than {NESTING} deep: flatten it");
        return Err(LimitExceeded::new_err(message));
    }
    Ok(depth)
}
