//! Loads pickles that nobody signed.
//!
//! `pickle.Unpickler.find_class` is not enough for those: crafted opcodes can still set attributes
//! on an allowed class, allocate gigabytes of memo or overflow the stack. This reads only what
//! protocol 5 writes, and leaves every decision about classes to its `rules`.

use herdgate::limits::NESTING;
use pyo3::exceptions::{PyRecursionError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple,
};
use pyo3::{IntoPyObjectExt, types::IntoPyDict};

use crate::host::{self, Object, exactly};

/// The value in `payload`. See `Rules` in `_unsigned.py` for `rules`.
#[pyfunction]
pub fn unpickle<'py>(rules: &Object<'py>, payload: &[u8]) -> PyResult<Object<'py>> {
    let mut machine = Machine {
        rules,
        input: payload,
        stack: Vec::with_capacity(64),
        marks: Vec::with_capacity(16),
        memo: Vec::with_capacity(64),
    };
    loop {
        match machine.array()? {
            [b'.'] if machine.input.is_empty() => return Ok(machine.pop()?.value),
            [opcode] => machine.step(opcode)?,
        }
    }
}

struct Machine<'a, 'py> {
    rules: &'a Object<'py>,
    input: &'a [u8],
    stack: Vec<Item<'py>>,
    marks: Vec<usize>,
    memo: Vec<Item<'py>>,
}

#[derive(Clone)]
struct Item<'py> {
    value: Object<'py>,
    /// How deep tuples are nested in it. Hashing one recurses without a check.
    depth: usize,
}

impl<'a, 'py> Machine<'a, 'py> {
    /// Opcodes are named as in `pickletools`.
    fn step(&mut self, opcode: u8) -> PyResult<()> {
        match opcode {
            0x80 /* PROTO */ => _ = self.take(1)?,
            0x95 /* FRAME */ => _ = self.take(8)?,
            0x94 /* MEMOIZE */ => self.memo.push(self.top()?.clone()),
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
            b'b' /* BUILD */ => {
                let built = self.ask(intern!(self.rules.py(), "build"), 2)?;
                self.push(built, 0);
            }
            _ => {
                let value = self.value(opcode)?;
                self.push(value, 0);
            }
        }
        Ok(())
    }

    fn value(&mut self, opcode: u8) -> PyResult<Object<'py>> {
        let py = self.rules.py();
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
            0x91 /* FROZENSET */ => {
                let start = self.marked()?;
                PyFrozenSet::new(py, self.stack.drain(start..).map(|item| item.value))?.into_any()
            }
            0x93 /* STACK_GLOBAL */ => self.ask(intern!(py, "find"), 2)?,
            b'R' /* REDUCE */ => self.ask(intern!(py, "reduce"), 2)?,
            0x81 /* NEWOBJ */ => self.ask(intern!(py, "new"), 2)?,
            0x92 /* NEWOBJ_EX */ => self.ask(intern!(py, "new"), 3)?,
            _ => return Err(damaged()),
        })
    }

    /// Calls a method of the rules with the last `count` values.
    fn ask(&mut self, method: &Bound<'py, PyString>, count: usize) -> PyResult<Object<'py>> {
        let arguments = self.stack.drain(self.last(count)?..).map(|item| item.value);
        let arguments = PyTuple::new(method.py(), arguments)?;
        host::call(&self.rules.getattr(method)?, arguments)
    }

    fn tuple(&mut self, start: usize) -> PyResult<()> {
        let deepest = self.stack[start..].iter().map(|item| item.depth).max();
        let items = self.stack.drain(start..).map(|item| item.value);
        let tuple = PyTuple::new(self.rules.py(), items)?;
        match deepest.unwrap_or(0) + 1 {
            depth if depth > 2 * NESTING => return Err(PyRecursionError::new_err("tuples are nested too deeply")),
            depth => self.push(tuple.into_any(), depth),
        }
        Ok(())
    }

    fn append(&mut self, start: usize) -> PyResult<()> {
        let target = self.below(start)?;
        for item in self.stack.drain(start..) {
            match exactly::<PyList>(&target) {
                Some(list) => list.append(item.value)?,
                None => drop(host::call(&target.getattr("append")?, (item.value,))?),
            }
        }
        Ok(())
    }

    fn set_items(&mut self, start: usize) -> PyResult<()> {
        let target = self.below(start)?;
        let mut items = self.stack.drain(start..);
        while let Some(key) = items.next() {
            target.set_item(key.value, items.next().ok_or_else(damaged)?.value)?;
        }
        Ok(())
    }

    fn add(&mut self, start: usize) -> PyResult<()> {
        let set = self.below(start)?.cast_into::<PySet>()?;
        let mut items = self.stack.drain(start..);
        items.try_for_each(|item| set.add(item.value))
    }

    fn recall<const WIDTH: usize>(&mut self) -> PyResult<()> {
        let index = self.size::<WIDTH>()?;
        let item = self.memo.get(index).ok_or_else(damaged)?.clone();
        self.stack.push(item);
        Ok(())
    }

    fn push(&mut self, value: Object<'py>, depth: usize) {
        self.stack.push(Item { value, depth });
    }

    fn pop(&mut self) -> PyResult<Item<'py>> {
        self.stack.pop().ok_or_else(damaged)
    }

    fn top(&self) -> PyResult<&Item<'py>> {
        self.stack.last().ok_or_else(damaged)
    }

    /// The container that the items from `start` on go into.
    fn below(&self, start: usize) -> PyResult<Object<'py>> {
        let item = self.stack[..start].last().ok_or_else(damaged)?;
        Ok(item.value.clone())
    }

    /// Where the last `count` items start.
    fn last(&self, count: usize) -> PyResult<usize> {
        self.stack.len().checked_sub(count).ok_or_else(damaged)
    }

    /// Where the items after the last mark start.
    fn marked(&mut self) -> PyResult<usize> {
        let mark = self.marks.pop().filter(|mark| *mark <= self.stack.len());
        mark.ok_or_else(damaged)
    }

    fn sized<const WIDTH: usize>(&mut self) -> PyResult<&'a [u8]> {
        let size = self.size::<WIDTH>()?;
        self.take(size)
    }

    fn size<const WIDTH: usize>(&mut self) -> PyResult<usize> {
        let mut bytes = [0; 8];
        bytes[..WIDTH].copy_from_slice(self.take(WIDTH)?);
        usize::try_from(u64::from_le_bytes(bytes)).map_err(|_| damaged())
    }

    fn array<const WIDTH: usize>(&mut self) -> PyResult<[u8; WIDTH]> {
        self.take(WIDTH)?.try_into().map_err(|_| damaged())
    }

    fn take(&mut self, count: usize) -> PyResult<&'a [u8]> {
        self.input.split_off(..count).ok_or_else(damaged)
    }
}

fn text<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Object<'py>> {
    match PyString::from_bytes(py, bytes) {
        Ok(text) => Ok(text.into_any()),
        Err(_) => PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogatepass")),
    }
}

/// Little-endian two's complement, of any length.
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
