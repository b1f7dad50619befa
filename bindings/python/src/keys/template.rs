//! Keys and tags from arguments. Built-in types are written without running Python code.
//!
//! A key is what an invalidation reaches. Calls that have one key but may not share a value, such as
//! those with a dict in two orders, also get a *variant*, which selects a variant of the key.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use herdgate::limits::{KEY_BYTES, NESTING, VALUE_BYTES};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};
use sha2::{Digest, Sha256};
use smallvec::{SmallVec, smallvec};

use crate::errors::{InvalidKey, LimitExceeded, class_name};
use crate::ffi::fastcall::attached;
use crate::ffi::objects::{self, Object, exactly};
use crate::keys::buffer::Buffer;
use crate::keys::tags;

/// What each item of an argument counts for against the limit, besides its text.
const ITEM_BYTES: usize = 32;

/// A key or a tag, as it is written.
#[derive(Default)]
pub struct Key {
    pub text: Buffer,
    /// What the text does not say about the arguments. It is UTF-8, and empty for most calls.
    /// It holds no argument's own value, so that the ids of a batch have few different ones.
    pub variant: Vec<u8>,
}

impl Key {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.text).expect("keys are written in UTF-8")
    }

    /// Says which item the variant has been about since it had the length `start`.
    #[inline(always)]
    fn end_item(&mut self, position: usize, start: usize) -> PyResult<()> {
        let length = self.variant.len() - start;
        if length > 0 {
            write!(self.variant, "@{position},{length};")?;
        }
        Ok(())
    }
}

/// Fixed text around a number of fields.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Template {
    /// One more than there are fields.
    literals: Vec<String>,
    /// Each field's name, for messages.
    fields: Vec<String>,
    /// Whether `1` and `"1"` differ. In a user's template they do not, so that it can be typed out.
    pub typed: bool,
    /// What to do about a value that cannot be part of a key.
    advice: String,
}

#[pymethods]
impl Template {
    #[new]
    fn new(literals: Vec<String>, fields: Vec<String>, typed: bool, advice: String) -> Self {
        assert_eq!(literals.len(), fields.len() + 1);
        Self { literals, fields, typed, advice }
    }

    /// The key for `values`: the field's value if there is exactly one, else a tuple of them.
    fn key(&self, values: &Object<'_>) -> PyResult<String> {
        Ok(self.write(&self.unpack(values)?)?.as_str().into())
    }

    /// As `key`, with the variant.
    fn key_and_variant<'py>(&self, values: &Object<'py>) -> PyResult<(String, Bound<'py, PyBytes>)> {
        let key = self.write(&self.unpack(values)?)?;
        Ok((key.as_str().into(), PyBytes::new(values.py(), &key.variant)))
    }

    /// The key and the variant in one text, for an entry that nobody invalidates by its key.
    fn render(&self, values: &Object<'_>) -> PyResult<String> {
        let mut key = self.write(&self.unpack(values)?)?;
        key.text.put(&key.variant);
        Ok(key.as_str().into())
    }

    /// As `key`, but never hashed to fit: a tag is invalidated by its text.
    fn render_tag(&self, values: &Object<'_>) -> PyResult<String> {
        Ok(self.write_tag(&self.unpack(values)?)?.as_str().into())
    }
}

impl Template {
    pub fn field_count(&self) -> usize {
        self.fields.len()
    }

    #[inline(always)]
    pub fn write(&self, values: &[Object<'_>]) -> PyResult<Key> {
        let mut key = self.write_in_full(values, false)?;
        if key.text.len() > KEY_BYTES {
            key.text = hashed_to_fit(&key.text);
        }
        Ok(key)
    }

    pub fn write_tag(&self, values: &[Object<'_>]) -> PyResult<Key> {
        let tag = self.write_in_full(values, true)?;
        tags::check_length(&tag.text)?;
        Ok(tag)
    }

    #[inline(always)]
    fn write_in_full(&self, values: &[Object<'_>], is_tag: bool) -> PyResult<Key> {
        if values.len() != self.fields.len() {
            return Err(PyTypeError::new_err("a template takes one value for each field"));
        }
        let (mut key, mut spans) = (Key::default(), SmallVec::<[Range<usize>; 4]>::new());
        let mut writer = Writer { template: self, field: 0, is_tag, room: VALUE_BYTES };
        key.text.put(self.literals[0].as_bytes());
        for (field, (value, literal)) in values.iter().zip(&self.literals[1..]).enumerate() {
            let (text_start, start) = (key.text.len(), key.variant.len());
            writer.field = field;
            writer.value(value, self.typed, 0, &mut key)?;
            key.end_item(field, start)?;
            spans.push(text_start..key.text.len());
            key.text.put(literal.as_bytes());
        }
        if !self.typed && !is_tag {
            self.distinguish_splits(values, &spans, &mut key)?;
        }
        Ok(key)
    }

    /// A field that holds a separator makes a key that other fields could make too, in this template or
    /// another. The variant then says what the template is, and where this call's fields end.
    fn distinguish_splits(&self, values: &[Object<'_>], spans: &[Range<usize>], key: &mut Key) -> PyResult<()> {
        for (field, span) in spans.iter().enumerate() {
            let (before, after) = (self.literals[field].as_bytes(), self.literals[field + 1].as_bytes());
            let is_last = field + 1 == spans.len();
            let could_end_at = |position: &usize| key.text[*position..].starts_with(after);
            let earlier_ends = if is_last { 0 } else { span.clone().filter(could_end_at).count() };
            let mut separators = before.last().into_iter().chain(after.first()).filter(|byte| is_separator(**byte));
            let holds_separator = values[field].is_instance_of::<PyString>()
                && separators.any(|separator| key.text[span.clone()].contains(separator));
            if earlier_ends > 0 || holds_separator {
                write!(key.variant, "split {},{field},{earlier_ends};", self.literals.join("{}"))?;
            }
        }
        Ok(())
    }

    fn unpack<'py>(&self, values: &Object<'py>) -> PyResult<SmallVec<[Object<'py>; 4]>> {
        Ok(if self.fields.len() == 1 { smallvec![values.clone()] } else { values.cast::<PyTuple>()?.iter().collect() })
    }
}

/// How the instances of a class go into a key. See `_keys/identity.py`.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Identity {
    /// Unique in the process.
    pub serial: u64,
    name: String,
    parts: Parts,
    /// Gives an instance's plain spelling for a user's template, if it has one.
    text: Option<Py<PyAny>>,
    /// The class's own name, if it is a subclass whose instances have the keys of its standard base.
    subclass: Option<String>,
    /// Gives the equal built-in value that stands for an instance in a key, or else `None`.
    built_in: Option<Py<PyAny>>,
}

#[derive(FromPyObject)]
enum Parts {
    Attributes(Vec<Py<PyString>>),
    Function(Py<PyAny>),
}

#[pymethods]
impl Identity {
    #[new]
    #[pyo3(signature = (name, parts, text=None, *, subclass=None, built_in=None))]
    fn new(
        name: String,
        parts: Parts,
        text: Option<Py<PyAny>>,
        subclass: Option<String>,
        built_in: Option<Py<PyAny>>,
    ) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { serial: MADE.fetch_add(1, Relaxed), name, parts, text, subclass, built_in }
    }
}

impl Identity {
    /// The attributes that settle an instance's part of a key, if nothing else has a say.
    pub fn attributes(&self, typed: bool) -> Option<&[Py<PyString>]> {
        match &self.parts {
            Parts::Attributes(names) if typed || self.text.is_none() => Some(names),
            _ => None,
        }
    }
}

/// A key that the user key_text out.
#[inline(always)]
pub fn key_text<'a>(key: &'a Object<'_>) -> PyResult<&'a str> {
    match exactly::<PyString>(key).or_else(|| key.cast().ok()) {
        Some(key) => utf8(key),
        None => Err(not_a_text(key)),
    }
}

#[cold]
fn not_a_text(key: &Object<'_>) -> PyErr {
    InvalidKey::new_err(format!(
        "a key must be a str, not {}: build one that says what it names, such as f\"product:{{id}}\"",
        class_name(key)
    ))
}

struct Writer<'a> {
    template: &'a Template,
    field: usize,
    /// Different values may share a tag, which at worst invalidates too much.
    is_tag: bool,
    /// How many more bytes may be read. A small argument that holds one list many times has a vast text.
    room: usize,
}

impl Writer<'_> {
    #[inline(always)]
    fn value(&mut self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Key) -> PyResult<()> {
        self.take_room(ITEM_BYTES)?;
        if let Some(number) = exactly::<PyInt>(value) {
            match objects::small_integer(number) {
                Some(number) => key.text.put(itoa::Buffer::new().format(number).as_bytes()),
                None => return self.value(big_integer(value)?.as_any(), false, depth, key),
            }
        } else if let Some(text) = exactly::<PyString>(value) {
            let text = utf8(text)?;
            self.take_room(text.len())?;
            match typed {
                true => quote(text, &mut key.text),
                false => key.text.put(text.as_bytes()),
            }
        } else if value.is_none() {
            if !typed && !self.is_tag {
                return Err(self.ambiguous_none());
            }
            key.text.put(b"None");
        } else if let Some(flag) = exactly::<PyBool>(value) {
            key.text.put(if flag.is_true() { b"True" } else { b"False" });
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
             IssuedTicket a hash of it, and leave it out with `ignore=`",
            self.template.fields[self.field]
        ))
    }

    #[cold]
    fn ambiguous_none(&self) -> PyErr {
        InvalidKey::new_err(format!(
            "`{}` is None, which would share an entry with the text \"None\": \
             make `key=` a function that returns a str for every call",
            self.template.fields[self.field]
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
                self.template.fields[self.field]
            )))
        } else if let Some(tuple) = exactly::<PyTuple>(value) {
            self.sequence(b"()", tuple.iter(), depth, key)
        } else if let Some(list) = exactly::<PyList>(value) {
            self.sequence(b"[]", list.iter(), depth, key)
        } else if let Some(dict) = exactly::<PyDict>(value) {
            let order = sorted(b"{", dict.copy()?.iter(), key, |(name, item), pair| {
                self.item(0, &name, depth, pair)?;
                pair.text.put(b":");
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
        key.text.put(&brackets[..1]);
        for (position, item) in items.enumerate() {
            if position > 0 {
                key.text.put(b",");
            }
            self.item(position, &item, depth, key)?;
        }
        key.text.put(&brackets[1..]);
        Ok(())
    }

    fn instance(&mut self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Key) -> PyResult<()> {
        let Ok(identity) = identity_of(value)?.cast_into::<Identity>() else {
            return Err(InvalidKey::new_err(format!(
                "`{}` holds a {}, which has no stable identity and cannot be part of a key. {}",
                self.template.fields[self.field],
                class_name(value),
                self.template.advice
            )));
        };
        let (py, identity) = (value.py(), identity.get());
        let read = |function: &Py<PyAny>| objects::call(function.bind(py), (value,));
        if let Some(subclass) = &identity.subclass {
            write!(key.variant, "class {subclass};")?;
        }
        if let (Some(text), false) = (&identity.text, typed) {
            return self.value(&read(text)?, false, depth, key);
        }
        if let Some(built_in) = identity.built_in.as_ref().map(read).transpose()?.filter(|value| !value.is_none()) {
            return self.value(&built_in, true, depth, key);
        }
        key.text.put(identity.name.as_bytes());
        key.text.put(b"<");
        match &identity.parts {
            Parts::Function(parts) => self.value(&read(parts)?, true, depth, key)?,
            Parts::Attributes(names) => {
                for (position, name) in names.iter().enumerate() {
                    let attribute = objects::attribute(value, name).or_else(|missing| {
                        attached(py, || drop(missing));
                        value.getattr(name)
                    })?;
                    self.item(position, &attribute, depth, key)?;
                    key.text.put(b",");
                }
            }
        }
        key.text.put(b">");
        Ok(())
    }
}

/// The `Identity` of the value's class, or `None`.
pub fn identity_of<'py>(value: &Object<'py>) -> PyResult<Object<'py>> {
    static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    static LEARN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, class) = (value.py(), value.get_type());
    match KNOWN.import(py, "herdgate._keys.identity", "known")?.get_item(&class)? {
        Some(identity) => Ok(identity),
        None => objects::call(LEARN.import(py, "herdgate._keys.identity", "learn")?, (class,)),
    }
}

/// Slugs, UUIDs and file names hold the other three, and should keep their plain entries.
fn is_separator(byte: u8) -> bool {
    byte.is_ascii_punctuation() && !matches!(byte, b'-' | b'_' | b'.')
}

/// Writes the items in the order of their texts, and gives their earlier positions in that order.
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
    key.text.put(opening);
    for (position, (text, variant)) in order.iter().copied().map(parts).enumerate() {
        if position > 0 {
            key.text.put(b",");
        }
        key.text.put(text);
        let start = key.variant.len();
        key.variant.extend_from_slice(variant);
        key.end_item(position, start)?;
    }
    key.text.put(b"}");
    Ok(order)
}

#[inline]
fn quote(text: &str, key: &mut Buffer) {
    key.put(b"\"");
    let mut rest = text.as_bytes();
    while let Some(special) = rest.iter().position(|byte| matches!(byte, b'"' | b'\\')) {
        key.put(&rest[..special]);
        key.put(&[b'\\', rest[special]]);
        rest = &rest[special + 1..];
    }
    key.put(rest);
    key.put(b"\"");
}

#[inline(always)]
fn utf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<&'a str> {
    objects::utf8(text).ok_or_else(|| InvalidKey::new_err("a key cannot hold a lone surrogate: it is not Unicode"))
}

fn big_integer<'py>(number: &Object<'py>) -> PyResult<Bound<'py, PyString>> {
    number.str().map_err(|_| LimitExceeded::new_err("an integer has too many digits to be part of a key"))
}

/// Keeps a readable start. The hash is a strong one, since arguments may come from strangers.
#[cold]
fn hashed_to_fit(key: &[u8]) -> Buffer {
    const READABLE: usize = 128;
    let mut short = Buffer::default();
    short.put(key[..READABLE].utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_bytes());
    short.put(b"#");
    for byte in Sha256::digest(key) {
        short.put(format!("{byte:02x}").as_bytes());
    }
    short
}
