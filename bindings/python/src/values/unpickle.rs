//! Loads pickles that nobody signed.
//!
//! `pickle.Unpickler.find_class` is not enough for those: crafted opcodes can still set attributes
//! on an allowed class, allocate gigabytes of memo or overflow the stack. This reads only what
//! protocol 5 writes, and leaves every decision about classes to its `allowlist`. It takes methods from
//! an object's class, since the pickle chooses the object's own attributes.

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PyRange, PySet, PyString, PyTuple,
};
use pyo3::{IntoPyObjectExt, types::IntoPyDict};

use crate::ffi::gc::CollectorPause;
use crate::ffi::objects::{self, Object, exactly};
use crate::values::recursion::{Chains, deeper};

/// Returns the value in `payload`. `allowlist` is an `Allowlist` of `_values/unsigned.py`.
#[pyfunction]
pub fn unpickle<'py>(allowlist: &Object<'py>, payload: &[u8]) -> PyResult<Object<'py>> {
    let py = allowlist.py();
    let mut machine = Machine {
        py,
        allowlist,
        input: payload,
        stack: Vec::with_capacity(64),
        marks: Vec::with_capacity(16),
        memo: Vec::with_capacity(64),
        chains: Chains::default(),
        pause: CollectorPause::new(py),
    };
    machine.run()
}

struct Machine<'a, 'py> {
    py: Python<'py>,
    allowlist: &'a Object<'py>,
    input: &'a [u8],
    stack: Vec<Item<'py>>,
    marks: Vec<usize>,
    memo: Vec<Item<'py>>,
    chains: Chains<'py>,
    /// Holds off the garbage collector until the pickle names a class, since no Python code runs before that.
    pause: Option<CollectorPause<'py>>,
}

#[derive(Clone)]
struct Item<'py> {
    value: Object<'py>,
    /// How deep it is nested, if it was built in the order that pickle writes.
    depth: usize,
}

impl<'a, 'py> Machine<'a, 'py> {
    fn run(&mut self) -> PyResult<Object<'py>> {
        loop {
            match self.array()? {
                [b'.'] if self.input.is_empty() => return Ok(self.pop()?.value),
                [opcode] => self.step(opcode)?,
            }
        }
    }

    /// Runs one opcode. They are named as in `pickletools`.
    #[inline(always)]
    fn step(&mut self, opcode: u8) -> PyResult<()> {
        match opcode {
            0x80 /* PROTO */ => _ = self.take(1)?,
            0x95 /* FRAME */ => _ = self.take(8)?,
            0x94 /* MEMOIZE */ => self.memo.push(self.stack[self.last(1)?].clone()),
            b'h' /* BINGET */ => self.recall::<1>()?,
            b'j' /* LONG_BINGET */ => self.recall::<4>()?,
            b'(' /* MARK */ => self.marks.push(self.stack.len()),
            b'0' /* POP */ => drop(self.pop()?),
            b'1' /* POP_MARK */ => self.marked().map(|start| self.stack.truncate(start))?,
            b')' /* EMPTY_TUPLE */ => self.tuple(self.stack.len())?,
            0x85..=0x87 /* TUPLE1 to 3 */ => self.tuple(self.last(usize::from(opcode - 0x84))?)?,
            b't' /* TUPLE */ => self.marked().and_then(|start| self.tuple(start))?,
            b'a' /* APPEND */ => self.append(self.last(1)?)?,
            b'e' /* APPENDS */ => self.marked().and_then(|start| self.append(start))?,
            b's' /* SETITEM */ => self.set_items(self.last(2)?)?,
            b'u' /* SETITEMS */ => self.marked().and_then(|start| self.set_items(start))?,
            0x90 /* ADDITEMS */ => self.marked().and_then(|start| self.add(start))?,
            0x91 /* FROZENSET */ => self.marked().and_then(|start| self.frozenset(start))?,
            0x93 /* STACK_GLOBAL */ => self.find()?,
            b'R' /* REDUCE */ => self.reduce()?,
            0x81 /* NEWOBJ */ => self.allocate(None)?,
            0x92 /* NEWOBJ_EX */ => self.pop().and_then(|keywords| self.allocate(Some(keywords)))?,
            b'b' /* BUILD */ => self.build()?,
            _ => {
                let value = self.value(opcode)?;
                self.push(value, 0);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, opcode: u8) -> PyResult<Object<'py>> {
        let py = self.py;
        Ok(match opcode {
            b'N' /* NONE */ => py.None().into_bound(py),
            0x88 | 0x89 /* NEWTRUE, NEWFALSE */ => PyBool::new(py, opcode == 0x88).to_owned().into_any(),
            b'K' /* BININT1 */ => self.size::<1>()?.into_bound_py_any(py)?,
            b'M' /* BININT2 */ => self.size::<2>()?.into_bound_py_any(py)?,
            b'J' /* BININT */ => i32::from_le_bytes(self.array()?).into_bound_py_any(py)?,
            0x8a /* LONG1 */ => integer(py, self.sized::<1>()?)?,
            0x8b /* LONG4 */ => integer(py, self.sized::<4>()?)?,
            b'G' /* BINFLOAT */ => PyFloat::new(py, f64::from_be_bytes(self.array()?)).into_any(),
            0x8c /* SHORT_BINUNICODE */ => text(py, self.sized::<1>()?)?,
            b'X' /* BINUNICODE */ => text(py, self.sized::<4>()?)?,
            b'C' /* SHORT_BINBYTES */ => PyBytes::new(py, self.sized::<1>()?).into_any(),
            b'B' /* BINBYTES */ => PyBytes::new(py, self.sized::<4>()?).into_any(),
            0x96 /* BYTEARRAY8 */ => PyByteArray::new(py, self.sized::<8>()?).into_any(),
            b']' /* EMPTY_LIST */ => PyList::empty(py).into_any(),
            b'}' /* EMPTY_DICT */ => PyDict::new(py).into_any(),
            0x8f /* EMPTY_SET */ => PySet::empty(py)?.into_any(),
            _ => return Err(damaged()),
        })
    }

    fn find(&mut self) -> PyResult<()> {
        let (name, module) = (self.pop()?.value.cast_into::<PyString>()?, self.pop()?.value.cast_into::<PyString>()?);
        let found = self.ask_allowlist(intern!(self.py, "find"), (module, name))?;
        self.push(found, 0);
        Ok(())
    }

    fn reduce(&mut self) -> PyResult<()> {
        let (arguments, make) = (self.pop()?, self.pop()?.value);
        let make = self.ask_allowlist(intern!(self.py, "maker"), (make,))?;
        self.push_made(objects::call(&make, arguments.value.cast_into::<PyTuple>()?)?, arguments.depth)
    }

    fn allocate(&mut self, keywords: Option<Item<'py>>) -> PyResult<()> {
        let (arguments, class) = (self.pop()?, self.pop()?.value);
        let keywords = keywords.map(|keywords| keywords.value);
        let allocate = self.ask_allowlist(intern!(self.py, "allocator"), (class, keywords.is_some()))?;
        let positional = arguments.value.cast_into::<PyTuple>()?;
        let made = match keywords {
            Some(keywords) => objects::call(&allocate, (positional, keywords))?,
            None => objects::call(&allocate, positional)?,
        };
        self.push_made(made, arguments.depth)
    }

    fn build(&mut self) -> PyResult<()> {
        let (start, py) = (self.last(1)?, self.py);
        let (target, state) = (self.below(start)?, self.pop()?.value);
        // A hook that searches its state for a name would go through every number.
        if state.is_exact_instance_of::<PyRange>() {
            return Err(damaged());
        }
        let restore = self.ask_allowlist(intern!(py, "restorer"), (target.get_type(),))?;
        if let Some(names) = exactly::<PyTuple>(&restore) {
            if state.len()? == names.len() {
                return names
                    .iter()
                    .try_for_each(|name| objects::set_attribute(&target, &name, &state.get_item(&name)?));
            }
        } else if !restore.is_none() {
            return objects::call(&restore, (target, state)).map(drop);
        } else if let Some(attributes) = exactly::<PyDict>(&state) {
            let own = objects::attribute(&target, intern!(py, "__dict__").as_unbound())?;
            return own.cast_into::<PyDict>()?.update(attributes.as_mapping());
        }
        static SET_STATE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        objects::call(SET_STATE.import(py, "herdgate._values.copying", "set_state")?, (target, state)).map(drop)
    }

    /// Calls a method of the allowlist.
    fn ask_allowlist<A>(&mut self, method: &Bound<'py, PyString>, arguments: A) -> PyResult<Object<'py>>
    where
        A: IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
    {
        self.pause = None;
        objects::call(&self.allowlist.getattr(method)?, arguments)
    }

    fn tuple(&mut self, start: usize) -> PyResult<()> {
        let depth = self.depth_around(start)?;
        let tuple = PyTuple::new(self.py, self.stack.drain(start..).map(|item| item.value))?;
        self.push_made(tuple.into_any(), depth)
    }

    fn frozenset(&mut self, start: usize) -> PyResult<()> {
        let depth = self.depth_around(start)?;
        let set = PyFrozenSet::new(self.py, self.stack.drain(start..).map(|item| item.value))?;
        self.push(set.into_any(), depth);
        Ok(())
    }

    fn append(&mut self, start: usize) -> PyResult<()> {
        let target = self.below(start)?;
        let mut items = self.stack.drain(start..).map(|item| item.value);
        if let Some(list) = exactly::<PyList>(&target) {
            return items.try_for_each(|item| list.append(item));
        }
        let append = target.get_type().getattr(intern!(target.py(), "append"))?;
        items.try_for_each(|item| {
            self.chains.put(&target, &item)?;
            objects::call(&append, (&target, item)).map(drop)
        })
    }

    fn set_items(&mut self, start: usize) -> PyResult<()> {
        let target = self.below(start)?;
        let mut items = self.stack.drain(start..).map(|item| item.value);
        while let Some(key) = items.next() {
            let value = items.next().ok_or_else(damaged)?;
            match exactly::<PyDict>(&target) {
                Some(dict) => dict.set_item(key, value)?,
                None => self.chains.put(&target, &value).and_then(|()| target.set_item(key, value))?,
            }
        }
        Ok(())
    }

    fn add(&mut self, start: usize) -> PyResult<()> {
        let set = self.below(start)?.cast_into::<PySet>()?;
        let mut items = self.stack.drain(start..);
        items.try_for_each(|item| set.add(item.value))
    }

    #[inline(always)]
    fn recall<const WIDTH: usize>(&mut self) -> PyResult<()> {
        let index = self.size::<WIDTH>()?;
        let item = self.memo.get(index).ok_or_else(damaged)?.clone();
        self.stack.push(item);
        Ok(())
    }

    fn push(&mut self, value: Object<'py>, depth: usize) {
        self.stack.push(Item { value, depth });
    }

    fn push_made(&mut self, value: Object<'py>, depth: usize) -> PyResult<()> {
        self.chains.made(&value)?;
        self.push(value, depth);
        Ok(())
    }

    fn pop(&mut self) -> PyResult<Item<'py>> {
        self.last(1)?;
        self.stack.pop().ok_or_else(damaged)
    }

    /// Returns the object that the items from `start` on go into.
    #[inline(always)]
    fn below(&mut self, start: usize) -> PyResult<Object<'py>> {
        let (depth, fence) = (self.depth_around(start)?, self.fence());
        let item = self.stack[fence..start].last_mut().ok_or_else(damaged)?;
        item.depth = item.depth.max(depth);
        Ok(item.value.clone())
    }

    /// Returns the depth of a container of the items from `start` on.
    fn depth_around(&self, start: usize) -> PyResult<usize> {
        deeper(self.stack[start..].iter().map(|item| item.depth).max().unwrap_or(0))
    }

    /// Returns where the last `count` items start.
    #[inline(always)]
    fn last(&self, count: usize) -> PyResult<usize> {
        self.stack.len().checked_sub(count).filter(|start| *start >= self.fence()).ok_or_else(damaged)
    }

    /// Returns the last mark. Items below it are out of reach until it is taken.
    fn fence(&self) -> usize {
        self.marks.last().copied().unwrap_or(0)
    }

    /// Takes the last mark, which is where the items after it start.
    fn marked(&mut self) -> PyResult<usize> {
        self.marks.pop().ok_or_else(damaged)
    }

    #[inline(always)]
    fn sized<const WIDTH: usize>(&mut self) -> PyResult<&'a [u8]> {
        let size = self.size::<WIDTH>()?;
        self.take(size)
    }

    #[inline(always)]
    fn size<const WIDTH: usize>(&mut self) -> PyResult<usize> {
        let mut bytes = [0; 8];
        bytes[..WIDTH].copy_from_slice(self.take(WIDTH)?);
        usize::try_from(u64::from_le_bytes(bytes)).map_err(|_| damaged())
    }

    #[inline(always)]
    fn array<const WIDTH: usize>(&mut self) -> PyResult<[u8; WIDTH]> {
        self.take(WIDTH)?.try_into().map_err(|_| damaged())
    }

    #[inline(always)]
    fn take(&mut self, count: usize) -> PyResult<&'a [u8]> {
        self.input.split_off(..count).ok_or_else(damaged)
    }
}

fn text<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Object<'py>> {
    match PyString::from_bytes(py, bytes) {
        Ok(text) => Ok(text.into_any()),
        Err(_) => Ok(PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogatepass"))?),
    }
}

/// Reads a little-endian integer in two's complement, of any length.
fn integer<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Object<'py>> {
    if let Some(top) = bytes.last().filter(|_| bytes.len() <= 8) {
        let mut extended = [if *top < 0x80 { 0 } else { 0xff }; 8];
        extended[..bytes.len()].copy_from_slice(bytes);
        return i64::from_le_bytes(extended).into_bound_py_any(py);
    }
    let signed = [("signed", true)].into_py_dict(py)?;
    let class = py.get_type::<PyInt>();
    class.call_method("from_bytes", (bytes, "little"), Some(&signed))
}

#[cold]
fn damaged() -> PyErr {
    PyValueError::new_err("the pickle is damaged")
}
