//! The planner walks a value once, to make its copy plan, estimate its size and check its depth.

use foldhash::HashMap;
use herdgate::limits::NESTING;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple,
};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::errors::LimitExceeded;
use crate::ffi::gc::CollectorPause;
use crate::ffi::objects::{self, BareClass, Object, exactly};
use crate::values::class_kind::ClassKind;
use crate::values::plan::{Make, Part, Plan};

/// The values that a walk can make a plan for.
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
    /// its codec can rebuild. The plan shares nothing mutable with the value.
    pub plan: Option<Plan>,
    /// Roughly the memory that the value takes, and so does its plan.
    pub bytes: usize,
    /// Whether the value is plain data: it cannot lead back to the cache, and copying it runs no Python code.
    is_plain: bool,
}

/// The result of a walk that makes no plan.
pub struct Survey {
    pub can_be_planned: bool,
    pub bytes: usize,
}

impl Planned {
    /// Returns a plan under which every caller gets the object itself.
    pub fn shared(value: &Object<'_>) -> Self {
        Self { plan: Some(Plan::Shared(value.clone().unbind())), bytes: 0, is_plain: false }
    }

    #[inline]
    pub fn copy<'py>(&self, py: Python<'py>) -> Option<PyResult<Object<'py>>> {
        let _pause = (self.is_plain && self.bytes > PAUSE_ABOVE_BYTES).then(|| CollectorPause::new(py));
        self.plan.as_ref().map(|plan| plan.copy(py))
    }

    /// Hides a kept plan from the garbage collector, whose full collections would otherwise walk the whole cache.
    pub fn untrack(&self, py: Python<'_>) {
        if let Some(plan) = &self.plan
            && self.is_plain
        {
            plan.untrack(py);
        }
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.plan {
            Some(plan) if !self.is_plain => plan.traverse(visit),
            _ => Ok(()),
        }
    }
}

pub fn plan(value: &Object<'_>, scope: Scope) -> PyResult<Planned> {
    let mut planner = Planner::new(scope, true);
    planner.pause = CollectorPause::new(value.py());
    let plan = match planner.walk(value, 0, Holders::Unknown)? {
        true => Plan::Parts { parts: planner.parts.into(), leaves: planner.leaves.into() },
        false => Plan::Shared(value.clone().unbind()),
    };
    Ok(Planned { plan: planner.complete.then_some(plan), bytes: planner.bytes, is_plain: planner.is_plain })
}

pub fn survey(value: &Object<'_>, scope: Scope) -> PyResult<Survey> {
    let mut planner = Planner::new(scope, false);
    planner.walk(value, 0, Holders::Unknown)?;
    Ok(Survey { can_be_planned: planner.complete, bytes: planner.bytes })
}

struct Planner<'py> {
    scope: Scope,
    /// Whether `parts` is filled.
    makes_plan: bool,
    parts: Vec<Part>,
    leaves: Vec<usize>,
    /// Containers by address, and whether each is immutable. Holding them keeps addresses unique.
    seen: HashMap<usize, (Object<'py>, bool)>,
    /// False once the walk has met something that a plan cannot copy.
    complete: bool,
    is_plain: bool,
    bytes: usize,
    /// Holds off the garbage collector until Python code has to run.
    pause: Option<CollectorPause<'py>>,
}

/// The reference count of an object that the value holds only once. One with more may be met again.
#[derive(Clone, Copy)]
enum Holders {
    Unknown = 0,
    /// The container and the walk hold it.
    Container = 2,
    /// The container's template holds it too.
    Template = 3,
}

/// True if the value added parts to the plan, and false if copies may share it.
type Walked = PyResult<bool>;

/// A smaller value has too few containers for a pause of the garbage collector to pay.
const PAUSE_ABOVE_BYTES: usize = 32 * 1024;
/// The processor prefetches by itself during the copy of a longer dict.
const MOST_PREFETCHED_ITEMS: usize = 32;
/// An object with this many references is used often enough to stay in the processor's cache.
const POPULAR_REFERENCES: isize = 32;
/// What the allocator takes for a small object, such as a number.
const OBJECT_BYTES: usize = 32;
const CONTAINER_BYTES: usize = 80 + size_of::<Part>();

impl<'py> Planner<'py> {
    fn new(scope: Scope, makes_plan: bool) -> Self {
        let (parts, leaves, seen) = (Vec::new(), Vec::new(), HashMap::default());
        Self { scope, makes_plan, parts, leaves, seen, complete: true, is_plain: true, bytes: 0, pause: None }
    }

    #[inline(always)]
    fn walk(&mut self, value: &Object<'py>, depth: usize, holders: Holders) -> Walked {
        let Some(bytes) = leaf_bytes(value) else { return self.compound(value, depth + 1, holders) };
        self.bytes += bytes;
        Ok(false)
    }

    fn compound(&mut self, value: &Object<'py>, depth: usize, holders: Holders) -> Walked {
        if !self.complete && self.scope != Scope::Any {
            return Ok(false);
        }
        let address = value.as_ptr() as usize;
        let may_recur = objects::references(value) > holders as isize;
        if may_recur {
            if let Some((_, immutable)) = self.seen.get(&address) {
                self.complete &= *immutable;
                return Ok(false);
            }
            self.seen.insert(address, (value.clone(), false));
        }
        self.bytes += CONTAINER_BYTES;
        let has_parts = if let Some(dict) = exactly::<PyDict>(value) {
            self.dict(dict, within_limit(depth)?)?
        } else if let Some(list) = exactly::<PyList>(value) {
            self.list(list, within_limit(depth)?)?
        } else if self.scope == Scope::Json {
            self.complete = false;
            false
        } else {
            self.beyond_json(value, depth)?
        };
        if may_recur && !has_parts {
            self.seen.insert(address, (value.clone(), true));
        }
        Ok(has_parts)
    }

    fn beyond_json(&mut self, value: &Object<'py>, depth: usize) -> Walked {
        if let Some(bytes) = exactly::<PyBytes>(value) {
            self.bytes += bytes.as_bytes().len();
            Ok(false)
        } else if let Some(tuple) = exactly::<PyTuple>(value) {
            self.tuple(tuple, within_limit(depth)?)
        } else if let Some(set) = exactly::<PySet>(value) {
            let template = objects::copy_set(set)?;
            self.members(&template, within_limit(depth)?)?;
            self.add(|| Make::Set(template.unbind()));
            Ok(true)
        } else if value.is_exact_instance_of::<PyFrozenSet>() {
            self.members(value, within_limit(depth)?)?;
            Ok(false)
        } else if let Some(bytes) = exactly::<PyByteArray>(value) {
            self.bytes += bytes.len();
            let template = PyByteArray::from(bytes)?;
            self.add(|| Make::ByteArray(template.unbind()));
            Ok(true)
        } else {
            self.instance(value, depth)
        }
    }

    fn list(&mut self, list: &Bound<'py, PyList>, depth: usize) -> Walked {
        let template = if self.makes_plan { list.get_slice(0, usize::MAX) } else { list.clone() };
        self.bytes += 8 * template.len();
        let parent = self.add(|| Make::List(template.clone().unbind()));
        for (index, item) in template.iter().enumerate() {
            let child = self.parts.len();
            if self.walk(&item, depth, self.holders())? && self.makes_plan {
                template.set_item(index, list.py().None())?;
                self.adopt(parent, child, None);
                self.parts[child].index = index.try_into()?;
            }
        }
        Ok(true)
    }

    fn dict(&mut self, dict: &Bound<'py, PyDict>, depth: usize) -> Walked {
        let template = if self.makes_plan { dict.copy()? } else { dict.clone() };
        let length = template.len();
        self.bytes += 128.max(40 * length);
        let parent = self.add(|| Make::Dict(template.clone().unbind()));
        for (key, item) in objects::items(&template) {
            if self.makes_plan && length <= MOST_PREFETCHED_ITEMS {
                self.note_leaf(&key);
                self.note_leaf(&item);
            }
            if !key.is_exact_instance_of::<PyString>() {
                self.complete &= self.scope != Scope::Json;
                // The hash of another key may be Python code.
                self.is_plain &= key.is_exact_instance_of::<PyInt>();
            }
            self.immutable(&key, depth)?;
            let child = self.parts.len();
            if self.walk(&item, depth, self.holders())? && self.makes_plan {
                template.set_item(&key, dict.py().None())?;
                self.adopt(parent, child, Some(key));
            }
        }
        Ok(true)
    }

    fn tuple(&mut self, tuple: &Bound<'py, PyTuple>, depth: usize) -> Walked {
        self.bytes += 8 * tuple.len();
        let (parent, mut has_parts) = (self.add(|| Make::Tuple), false);
        for item in tuple {
            has_parts |= self.child(parent, None, &item, depth)?;
        }
        if !has_parts {
            self.parts.truncate(parent);
        }
        Ok(has_parts)
    }

    fn members(&mut self, set: &Object<'py>, depth: usize) -> PyResult<()> {
        self.bytes += 128 + 48 * set.len()?;
        for member in set.try_iter()? {
            self.immutable(&member?, depth)?;
        }
        Ok(())
    }

    /// Walks a key or a set's member. A plan cannot replace those, so a mutable one rules the plan out.
    #[inline(always)]
    fn immutable(&mut self, value: &Object<'py>, depth: usize) -> PyResult<()> {
        if self.walk(value, depth, Holders::Container)? {
            self.complete = false;
        }
        Ok(())
    }

    fn instance(&mut self, value: &Object<'py>, depth: usize) -> Walked {
        self.pause = None;
        let kind = ClassKind::of(value)?;
        self.is_plain &= matches!(kind, ClassKind::Standard);
        match (kind, self.scope) {
            (ClassKind::Standard, _) | (ClassKind::Shared, Scope::Any) => Ok(false),
            (ClassKind::Attributes(names), Scope::Any) => self.by_attributes(value, &names, depth),
            (ClassKind::Transparent, Scope::Any) => self.by_recipe(value, depth),
            _ => {
                self.complete = false;
                Ok(false)
            }
        }
    }

    fn by_attributes(&mut self, value: &Object<'py>, names: &Bound<'py, PyTuple>, depth: usize) -> Walked {
        let Some(class) = BareClass::of(value.get_type()) else { return self.by_recipe(value, depth) };
        let (depth, parent) = (within_limit(depth)?, self.add(|| Make::Bare(class)));
        for name in names {
            match objects::attribute(value, name.cast::<PyString>()?.as_unbound()) {
                Ok(attribute) => self.attribute(parent, name, &attribute, depth)?,
                Err(unset) if unset.is_instance_of::<PyAttributeError>(value.py()) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    fn by_recipe(&mut self, value: &Object<'py>, depth: usize) -> Walked {
        static RECIPE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let recipe = objects::call(RECIPE.import(value.py(), "herdgate._values.copying", "recipe")?, (value,))?;
        if let Some(immutable) = exactly::<PyBool>(&recipe) {
            self.complete &= immutable.is_true();
            return Ok(false);
        }
        let depth = within_limit(depth)?;
        let (make, arguments, attributes, restore): Recipe<'py> = recipe.extract()?;
        let parent = self.parts.len();
        if let Some(class) = BareClass::made_by(&make, &arguments)? {
            self.add(|| Make::Bare(class));
        } else {
            self.add(|| Make::Call(make.unbind()));
            // An object is one level, with the containers that hold its arguments and attributes.
            let has_parts = self.child(parent, None, &arguments, depth - 1)?;
            if !has_parts && value.is_instance_of::<PyTuple>() && !value.hasattr("__dict__")? {
                self.parts.truncate(parent);
                return Ok(false);
            }
        }
        for (name, attribute) in attributes {
            self.attribute(parent, name, &attribute, depth)?;
        }
        if let Some((restore, state)) = restore {
            let pair = self.add(|| Make::Tuple);
            self.adopt(parent, pair, None);
            let function = self.add(|| Make::Shared(restore));
            self.adopt(pair, function, None);
            self.child(pair, None, &state, depth)?;
        }
        Ok(true)
    }

    fn attribute(&mut self, parent: usize, name: Object<'py>, value: &Object<'py>, depth: usize) -> PyResult<()> {
        let own_dict = name.eq(intern!(value.py(), "__dict__"))?;
        self.child(parent, Some(name), value, depth - usize::from(own_dict)).map(drop)
    }

    /// Adds a part for the value even if copies may share it.
    fn child(&mut self, parent: usize, name: Option<Object<'py>>, value: &Object<'py>, depth: usize) -> Walked {
        let child = self.parts.len();
        let has_parts = self.walk(value, depth, Holders::Container)?;
        if !has_parts {
            self.add(|| Make::Shared(value.clone().unbind()));
        }
        self.adopt(parent, child, name);
        Ok(has_parts)
    }

    /// Notes a dict's key or item to prefetch, unless it is a part or stays in the processor's cache by itself.
    fn note_leaf(&mut self, leaf: &Object<'py>) {
        let is_part = leaf.is_exact_instance_of::<PyDict>() || leaf.is_exact_instance_of::<PyList>();
        if !is_part && objects::references(leaf) < POPULAR_REFERENCES {
            self.leaves.push(leaf.as_ptr() as usize);
        }
    }

    /// Adds a part, and returns its position.
    #[inline(always)]
    fn add(&mut self, make: impl FnOnce() -> Make) -> usize {
        let position = self.parts.len();
        if self.makes_plan {
            self.parts.push(Part { make: make(), children: 0, index: 0, name: None });
        }
        position
    }

    #[inline(always)]
    fn adopt(&mut self, parent: usize, child: usize, name: Option<Object<'py>>) {
        if self.makes_plan {
            self.parts[parent].children += 1;
            self.parts[child].name = name.map(Bound::unbind);
        }
    }

    /// Returns the holders of an item of a list or a dict.
    fn holders(&self) -> Holders {
        if self.makes_plan { Holders::Template } else { Holders::Container }
    }
}

/// See `Recipe` in `_values/copying.py`.
type Recipe<'py> = (Object<'py>, Bound<'py, PyTuple>, Bound<'py, PyDict>, Option<(Py<PyAny>, Object<'py>)>);

/// Returns the size of a value that holds no others.
#[inline(always)]
fn leaf_bytes(value: &Object<'_>) -> Option<usize> {
    if let Some(text) = exactly::<PyString>(value) {
        Some(2 * OBJECT_BYTES + text.len().unwrap_or(0))
    } else if value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>() {
        Some(OBJECT_BYTES)
    } else {
        (value.is_exact_instance_of::<PyBool>() || value.is_none()).then_some(0)
    }
}

pub fn within_limit(depth: usize) -> PyResult<usize> {
    if depth > NESTING {
        let message = format!("the value is nested more than {NESTING} deep: flatten it");
        return Err(LimitExceeded::new_err(message));
    }
    Ok(depth)
}
