//! One walk over a value that makes its copy plan, estimates its size and checks its depth.

use foldhash::HashMap;
use herdgate::limits::NESTING;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple,
};
use smallvec::SmallVec;

use crate::errors::LimitExceeded;
use crate::host::{self, Object, exactly};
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
    /// its codec can rebuild. A plan shares nothing mutable with the value.
    pub plan: Option<Plan>,
    /// Roughly the memory that the value takes.
    pub bytes: usize,
    /// Whether the plan holds plain data only, which the garbage collector need not look at.
    pub is_plain: bool,
}

impl Planned {
    /// Every caller gets the object itself.
    pub fn shared(value: &Object<'_>, bytes: usize) -> Self {
        Self { plan: Some(shared(value)), bytes, is_plain: false }
    }
}

pub fn plan(value: &Object<'_>, scope: Scope) -> PyResult<Planned> {
    let mut planner = Planner::new(scope, true);
    let plan = planner.part(value, 0)?;
    Ok(Planned { plan: planner.complete.then_some(plan), bytes: planner.bytes, is_plain: planner.is_plain })
}

/// Whether the value would get a plan, for one that nobody will copy. Its depth is checked too.
pub fn check(value: &Object<'_>, scope: Scope) -> PyResult<bool> {
    let mut planner = Planner::new(scope, false);
    planner.walk(value, 0)?;
    Ok(planner.complete)
}

struct Planner<'py> {
    scope: Scope,
    /// If not, lists and dicts get no templates, and their plans only say that they are mutable.
    builds: bool,
    /// Containers by address, and whether each is immutable. Holding them keeps addresses unique.
    seen: HashMap<usize, (Object<'py>, bool)>,
    complete: bool,
    /// No object has been met that could lead back to the cache.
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
    fn new(scope: Scope, builds: bool) -> Self {
        Self { scope, builds, seen: HashMap::default(), complete: true, is_plain: true, bytes: 0 }
    }

    #[inline]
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
        if let Some((_, immutable)) = self.seen.get(&address) {
            self.complete &= *immutable;
            return Ok(None);
        }
        // Room for a usual value at once; a scalar never gets here.
        self.seen.reserve(if self.seen.is_empty() { 56 } else { 0 });
        self.seen.insert(address, (value.clone(), false));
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
        if plan.is_none() {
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
            let template = host::copy_set(set)?.cast_into::<PySet>()?;
            self.members(&template, within_limit(depth)?)?;
            Ok(Some(Plan::Set(template.unbind())))
        } else if value.is_exact_instance_of::<PyFrozenSet>() {
            self.members(value, within_limit(depth)?)?;
            Ok(None)
        } else if let Some(bytes) = exactly::<PyByteArray>(value) {
            self.bytes += bytes.len();
            Ok(Some(Plan::ByteArray(bytes.to_vec().into())))
        } else if self.scope == Scope::Plain {
            static IS_STANDARD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let is_standard = IS_STANDARD.import(value.py(), "herdgate._copying", "is_standard")?;
            self.complete &= host::call(is_standard, (value,))?.is_truthy()?;
            Ok(None)
        } else {
            self.is_plain = false;
            self.instance(value, depth)
        }
    }

    fn list(&mut self, list: &Bound<'py, PyList>, depth: usize) -> Walked {
        let template = if self.builds { list.get_slice(0, usize::MAX) } else { list.clone() };
        self.bytes += 8 * template.len();
        let mut children = Children::new();
        for (index, item) in template.iter().enumerate() {
            if let (Some(child), true) = (self.walk(&item, depth)?, self.builds) {
                template.set_item(index, list.py().None())?;
                children.push((index, child));
            }
        }
        self.hide(&template);
        Ok(Some(Plan::List(template.unbind(), children.into_boxed_slice())))
    }

    fn dict(&mut self, dict: &Bound<'py, PyDict>, depth: usize) -> Walked {
        let template = if self.builds { dict.copy()? } else { dict.clone() };
        self.bytes += 128.max(40 * template.len());
        let mut children = Children::new();
        for (key, item) in host::items(&template) {
            self.complete &= self.scope != Scope::Json || key.is_exact_instance_of::<PyString>();
            self.immutable(&key, depth)?;
            if let (Some(child), true) = (self.walk(&item, depth)?, self.builds) {
                children.push((key.unbind(), child));
            }
        }
        for (key, _) in &children {
            template.set_item(key, dict.py().None())?;
        }
        self.hide(&template);
        Ok(Some(Plan::Dict(template.unbind(), children.into_boxed_slice())))
    }

    /// Or every full collection would walk through all that the cache holds.
    fn hide(&self, template: &Object<'py>) {
        if self.builds && self.is_plain {
            host::untrack(template);
        }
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

    /// A key or a set's member: a template cannot have it replaced.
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
            let own_dict = name.eq("__dict__")?;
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
