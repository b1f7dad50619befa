//! Writes an argument into a key. Built-in types are written without running Python code.

use std::io::Write;
use std::ops::Range;

use herdgate::limits::NESTING;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};
use smallvec::SmallVec;

use crate::errors::{InvalidKey, LimitExceeded, class_name};
use crate::ffi::fastcall::attached;
use crate::ffi::objects::{self, Object, exactly};
use crate::keys::identity::{Identity, Parts, identity_of};
use crate::keys::key::{Buffer, Key, utf8};

/// What each item of an argument counts for against the limit, besides its text.
const ITEM_BYTES: usize = 32;

pub struct Writer<'a> {
    /// The name of the field that is being written, for messages.
    pub field: &'a str,
    pub advice: &'a str,
    /// See `Template::sentinels`.
    pub sentinels: Option<&'a Py<PyAny>>,
    /// Whether this writes a tag. Different values may share one, which at worst invalidates too much.
    pub is_tag: bool,
    /// How many more bytes may be read. A small argument has a huge text if it holds one list many times.
    pub room: usize,
}

impl Writer<'_> {
    /// Writes a value. If `typed`, text is quoted, so that `1` and `"1"` differ.
    #[inline(always)]
    pub fn value(&mut self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Key) -> PyResult<()> {
        self.take_room(ITEM_BYTES)?;
        if let Some(number) = exactly::<PyInt>(value) {
            match objects::small_integer(number) {
                Some(number) => key.text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
                None => return self.value(big_integer(value)?.as_any(), false, depth, key),
            }
        } else if let Some(text) = exactly::<PyString>(value) {
            let text = utf8(text)?;
            self.take_room(text.len())?;
            match typed {
                true => quote(text, &mut key.text),
                false => key.text.extend_from_slice(text.as_bytes()),
            }
        } else if value.is_none() {
            if !typed && !self.is_tag {
                return Err(self.ambiguous_none());
            }
            key.text.extend_from_slice(b"None");
        } else if let Some(flag) = exactly::<PyBool>(value) {
            key.text.extend_from_slice(if flag.is_true() { b"True" } else { b"False" });
        } else {
            return self.other(value, typed, depth + 1, key);
        }
        Ok(())
    }

    #[inline(always)]
    fn take_room(&mut self, bytes: usize) -> PyResult<()> {
        self.room = self.room.checked_sub(bytes).ok_or_else(|| self.too_large())?;
        Ok(())
    }

    #[cold]
    fn too_large(&self) -> PyErr {
        LimitExceeded::new_err(format!(
            "`{}` is too large to be part of a key: the limit is 64 MiB, at {ITEM_BYTES} bytes an item plus its text. \
             Pass a hash of it, and leave it out with `ignore=`",
            self.field
        ))
    }

    #[cold]
    fn ambiguous_none(&self) -> PyErr {
        InvalidKey::new_err(format!(
            "`{}` is None, which would share an entry with the text \"None\": \
             make `key=` a function that returns a str for every call",
            self.field
        ))
    }

    fn other(&mut self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Key) -> PyResult<()> {
        if let Some(number) = exactly::<PyFloat>(value) {
            Ok(write!(key.text, "{:?}", number.value())?)
        } else if let Some(bytes) = exactly::<PyBytes>(value) {
            self.take_room(bytes.as_bytes().len())?;
            Ok(write!(key.text, "b\"{}\"", bytes.as_bytes().escape_ascii())?)
        } else if depth > NESTING {
            Err(LimitExceeded::new_err(format!(
                "`{}` is nested more than {NESTING} deep, or contains itself, so it cannot be part of a key",
                self.field
            )))
        } else if let Some(tuple) = exactly::<PyTuple>(value) {
            self.sequence(b"()", tuple.iter(), depth, key)
        } else if let Some(list) = exactly::<PyList>(value) {
            self.sequence(b"[]", list.iter(), depth, key)
        } else if let Some(dict) = exactly::<PyDict>(value) {
            let order = sorted(b"{", dict.copy()?.iter(), key, |(name, item), pair| {
                self.item(0, &name, depth, pair)?;
                pair.text.extend_from_slice(b":");
                self.item(1, &item, depth, pair)
            })?;
            if !order.is_sorted() {
                write!(key.variant, "order {order:?};")?;
            }
            Ok(())
        } else if value.is_exact_instance_of::<PySet>() || value.is_exact_instance_of::<PyFrozenSet>() {
            sorted(b"set{", value.try_iter()?, key, |item, member| self.value(&item?, true, depth, member)).map(drop)
        } else {
            self.instance(value, typed, depth, key)
        }
    }

    fn item(&mut self, position: usize, value: &Object<'_>, depth: usize, key: &mut Key) -> PyResult<()> {
        let start = key.variant.len();
        self.value(value, true, depth, key)?;
        key.end_item(position, start)
    }

    fn sequence<'py>(
        &mut self,
        brackets: &[u8; 2],
        items: impl Iterator<Item = Object<'py>>,
        depth: usize,
        key: &mut Key,
    ) -> PyResult<()> {
        key.text.extend_from_slice(&brackets[..1]);
        for (position, item) in items.enumerate() {
            if position > 0 {
                key.text.extend_from_slice(b",");
            }
            self.item(position, &item, depth, key)?;
        }
        key.text.extend_from_slice(&brackets[1..]);
        Ok(())
    }

    fn instance(&mut self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Key) -> PyResult<()> {
        let Ok(identity) = identity_of(value)?.cast_into::<Identity>() else {
            return self.sentinel(value, depth, key);
        };
        let (py, identity) = (value.py(), identity.get());
        let read = |function: &Py<PyAny>| objects::call(function.bind(py), (value,));
        if let Some(saved) = identity.saved.as_ref().map(read).transpose()?.filter(|saved| !saved.is_none()) {
            let (row, fields): (Object<'_>, Bound<'_, PyString>) = saved.extract()?;
            write!(key.variant, "fields {};", utf8(&fields)?)?;
            return self.labelled(b"row", &row, depth, key);
        }
        if let Some(subclass) = &identity.subclass {
            write!(key.variant, "class {subclass};")?;
        }
        if let (Some(text), false) = (&identity.text, typed) {
            return self.value(&read(text)?, false, depth, key);
        }
        if let Some(built_in) = identity.built_in.as_ref().map(read).transpose()?.filter(|value| !value.is_none()) {
            return self.value(&built_in, true, depth, key);
        }
        key.text.extend_from_slice(identity.name.as_bytes());
        key.text.extend_from_slice(b"<");
        match &identity.parts {
            Parts::Function(parts) => self.value(&read(parts)?, true, depth, key)?,
            Parts::Attributes(names) => {
                for (position, name) in names.iter().enumerate() {
                    let attribute = objects::attribute(value, name).or_else(|missing| {
                        attached(py, || drop(missing));
                        value.getattr(name)
                    })?;
                    self.item(position, &attribute, depth, key)?;
                    key.text.extend_from_slice(b",");
                }
            }
        }
        key.text.extend_from_slice(b">");
        Ok(())
    }

    /// Writes an object whose class has no identity, which only a sentinel can do without.
    #[cold]
    fn sentinel(&mut self, value: &Object<'_>, depth: usize, key: &mut Key) -> PyResult<()> {
        let name = self.sentinels.map(|name| objects::call(name.bind(value.py()), (value,))).transpose()?;
        let Some(name) = name.filter(|name| !name.is_none()) else {
            return Err(InvalidKey::new_err(format!(
                "`{}` holds a {}, which has no stable identity and cannot be part of a key. {}",
                self.field,
                class_name(value),
                self.advice
            )));
        };
        // In a user's template, a string could spell the same text.
        key.variant.extend_from_slice(b"sentinel;");
        self.labelled(b"sentinel", &name, depth, key)
    }

    fn labelled(&mut self, label: &[u8], value: &Object<'_>, depth: usize, key: &mut Key) -> PyResult<()> {
        key.text.extend_from_slice(label);
        key.text.extend_from_slice(b"<");
        self.value(value, true, depth, key)?;
        key.text.extend_from_slice(b">");
        Ok(())
    }
}

/// Writes the items in the order of their texts, and returns their original positions in that order.
fn sorted<T>(
    opening: &[u8],
    items: impl Iterator<Item = T>,
    key: &mut Key,
    mut write: impl FnMut(T, &mut Key) -> PyResult<()>,
) -> PyResult<SmallVec<[usize; 8]>> {
    let (mut all, mut spans) = (Key::default(), SmallVec::<[(Range<usize>, Range<usize>); 8]>::new());
    for item in items {
        let starts = (all.text.len(), all.variant.len());
        write(item, &mut all)?;
        spans.push((starts.0..all.text.len(), starts.1..all.variant.len()));
    }
    let parts = |index: usize| (&all.text[spans[index].0.clone()], &all.variant[spans[index].1.clone()]);
    let mut order: SmallVec<[usize; 8]> = (0..spans.len()).collect();
    order.sort_by_key(|index| parts(*index));
    key.text.extend_from_slice(opening);
    for (position, (text, variant)) in order.iter().copied().map(parts).enumerate() {
        if position > 0 {
            key.text.extend_from_slice(b",");
        }
        key.text.extend_from_slice(text);
        let start = key.variant.len();
        key.variant.extend_from_slice(variant);
        key.end_item(position, start)?;
    }
    key.text.extend_from_slice(b"}");
    Ok(order)
}

#[inline]
fn quote(text: &str, key: &mut Buffer) {
    key.extend_from_slice(b"\"");
    let mut rest = text.as_bytes();
    while let Some(special) = rest.iter().position(|byte| matches!(byte, b'"' | b'\\')) {
        key.extend_from_slice(&rest[..special]);
        key.extend_from_slice(&[b'\\', rest[special]]);
        rest = &rest[special + 1..];
    }
    key.extend_from_slice(rest);
    key.extend_from_slice(b"\"");
}

fn big_integer<'py>(number: &Object<'py>) -> PyResult<Bound<'py, PyString>> {
    number.str().map_err(|_| LimitExceeded::new_err("an integer has too many digits to be part of a key"))
}
