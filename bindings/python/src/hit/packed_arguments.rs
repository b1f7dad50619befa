//! Packs a call's arguments into a few machine words, which are quicker to write, hash and compare than its key.
//!
//! Equal words mean equal keys. The reverse need not hold, and many arguments cannot be packed.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};

use crate::ffi::fastcall::attached;
use crate::ffi::objects::{self, Object, exactly};
use crate::keys::identity::{Identity, identity_of};
use crate::keys::splits;

const MOST_WORDS: usize = 20;

/// A value's type, in the low byte of its first word. The type and length say where the value ends.
#[derive(Clone, Copy)]
enum Kind {
    Integer = 1,
    LongInteger,
    Text,
    None,
    Bool,
    Float,
    Tuple,
    List,
    Set,
    Dict,
    Instance,
    /// Ends a container.
    End,
    /// Text of up to 7 bytes, in one word. Its length is added to this number.
    ShortText = 16,
}

#[derive(PartialEq)]
pub struct PackedArguments {
    /// The serial number of the function whose arguments these are.
    pub function: u32,
    count: usize,
    /// The words. Those after `count` are zero.
    all: [u64; MOST_WORDS],
}

impl PackedArguments {
    #[inline(always)]
    pub fn new(function: u32) -> Self {
        Self { function, count: 0, all: [0; _] }
    }

    /// Packs the fields, or returns `None` if they do not fit. `typed` is that of the key's template.
    #[inline(always)]
    pub fn write(&mut self, fields: &[Object<'_>], typed: bool) -> Option<()> {
        for field in fields {
            self.value(field, typed)?;
        }
        Some(())
    }

    /// Packs as much of a key function's input as [`splits::distinguish`] reads.
    #[inline(always)]
    pub fn write_input(&mut self, value: &Object<'_>, depth: usize) -> Option<()> {
        if value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyString>() {
            self.value(value, true)
        } else {
            self.other_input(value, depth)
        }
    }

    fn other_input(&mut self, value: &Object<'_>, depth: usize) -> Option<()> {
        if let Ok(text) = value.cast::<PyString>() {
            return self.text(ok_or_drop(value.py(), text.to_str())?.as_bytes());
        }
        let items = if depth > 0 { splits::items(value) } else { None };
        items.iter().flatten().try_for_each(|item| self.write_input(item, depth - 1))
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[u64] {
        &self.all[..self.count]
    }

    /// Returns the words padded with zeros to `COUNT`, unless there are more.
    #[inline(always)]
    pub fn padded<const COUNT: usize>(&self) -> Option<&[u64; COUNT]> {
        self.all.first_chunk().filter(|_| self.count <= COUNT)
    }

    #[inline(always)]
    fn value(&mut self, value: &Object<'_>, typed: bool) -> Option<()> {
        if let Some(number) = exactly::<PyInt>(value) {
            let number = objects::small_integer(number)?;
            let fits_in_56_bits = number << 8 >> 8 == number;
            if fits_in_56_bits { self.begin(Kind::Integer, number as u64) } else { self.long_integer(number) }
        } else if let Some(text) = exactly::<PyString>(value) {
            self.text(ok_or_drop(value.py(), text.to_str())?.as_bytes())
        } else {
            self.other(value, typed)
        }
    }

    #[inline(always)]
    fn text(&mut self, text: &[u8]) -> Option<()> {
        let Some(last) = text.last_chunk() else {
            let bytes = text.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
            return self.put(bytes << 8 | (Kind::ShortText as u64 + text.len() as u64));
        };
        self.begin(Kind::Text, text.len() as u64)?;
        // The last word is the last 8 bytes, which may overlap the word before.
        text[..text.len() - 1].as_chunks().0.iter().try_for_each(|chunk| self.put(u64::from_ne_bytes(*chunk)))?;
        self.put(u64::from_ne_bytes(*last))
    }

    fn long_integer(&mut self, number: i64) -> Option<()> {
        self.begin(Kind::LongInteger, 0)?;
        self.put(number as u64)
    }

    fn other(&mut self, value: &Object<'_>, typed: bool) -> Option<()> {
        if value.is_none() {
            self.begin(Kind::None, 0)
        } else if let Some(flag) = exactly::<PyBool>(value) {
            self.begin(Kind::Bool, flag.is_true().into())
        } else if let Some(number) = exactly::<PyFloat>(value) {
            self.begin(Kind::Float, 0)?;
            self.put(number.value().to_bits())
        } else if let Some(tuple) = exactly::<PyTuple>(value) {
            self.container(Kind::Tuple, tuple.iter().map(Some))
        } else if let Some(list) = exactly::<PyList>(value) {
            self.container(Kind::List, list.iter().map(Some))
        } else if let Some(dict) = exactly::<PyDict>(value) {
            self.container(Kind::Dict, objects::items(dict).flat_map(|(name, item)| [Some(name), Some(item)]))
        } else if value.is_exact_instance_of::<PySet>() || value.is_exact_instance_of::<PyFrozenSet>() {
            let py = value.py();
            self.container(Kind::Set, ok_or_drop(py, value.try_iter())?.map(|member| ok_or_drop(py, member)))
        } else {
            self.instance(value, typed)
        }
    }

    fn container<'py>(&mut self, kind: Kind, mut items: impl Iterator<Item = Option<Object<'py>>>) -> Option<()> {
        self.begin(kind, 0)?;
        items.try_for_each(|item| self.value(&item?, true))?;
        self.begin(Kind::End, 0)
    }

    fn instance(&mut self, value: &Object<'_>, typed: bool) -> Option<()> {
        let py = value.py();
        let identity = ok_or_drop(py, identity_of(value))?;
        let identity = exactly::<Identity>(&identity)?.get();
        self.begin(Kind::Instance, identity.serial)?;
        let mut names = identity.attributes(typed)?.iter();
        names.try_for_each(|name| self.value(&ok_or_drop(py, objects::attribute(value, name))?, true))
    }

    #[inline(always)]
    fn begin(&mut self, kind: Kind, number: u64) -> Option<()> {
        self.put(number << 8 | kind as u64)
    }

    #[inline(always)]
    fn put(&mut self, word: u64) -> Option<()> {
        *self.all.get_mut(self.count)? = word;
        self.count += 1;
        Some(())
    }
}

/// Discards an error, since writing the key will meet it again and report it.
#[inline(always)]
fn ok_or_drop<T>(py: Python<'_>, result: PyResult<T>) -> Option<T> {
    result.map_err(|error| attached(py, || drop(error))).ok()
}
