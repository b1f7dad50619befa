//! Keys and tags from arguments. Built-in types are written without running Python code.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use herdgate::limits::{KEY_BYTES, NESTING};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};
use sha2::{Digest, Sha256};
use smallvec::{SmallVec, smallvec};

use crate::buffer::Buffer;
use crate::errors::{InvalidKey, LimitExceeded, class_name};
use crate::fastcall::declared;
use crate::host::{self, Object, exactly};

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
    pub fn render(&self, values: &Object<'_>) -> PyResult<String> {
        let mut key = Buffer::default();
        self.write(&self.unpack(values)?, &mut key)?;
        Ok(text_of(&key))
    }

    /// As `render`, but never hashed to fit: a tag is invalidated by its text.
    fn render_tag(&self, values: &Object<'_>) -> PyResult<String> {
        let mut tag = Buffer::default();
        self.write_in_full(&self.unpack(values)?, true, &mut tag)?;
        Ok(text_of(&tag))
    }
}

impl Template {
    #[inline(always)]
    pub fn write(&self, values: &[Object<'_>], key: &mut Buffer) -> PyResult<()> {
        self.write_in_full(values, false, key)?;
        if key.len() > KEY_BYTES {
            *key = hashed_to_fit(key);
        }
        Ok(())
    }

    #[inline(always)]
    fn write_in_full(&self, values: &[Object<'_>], is_tag: bool, key: &mut Buffer) -> PyResult<()> {
        if values.len() != self.fields.len() {
            return Err(PyTypeError::new_err("a template takes one value for each field"));
        }
        key.put(self.literals[0].as_bytes());
        for (field, (value, literal)) in values.iter().zip(&self.literals[1..]).enumerate() {
            Writer { template: self, field, is_tag }.value(value, self.typed, 0, key)?;
            key.put(literal.as_bytes());
        }
        Ok(())
    }

    fn unpack<'py>(&self, values: &Object<'py>) -> PyResult<SmallVec<[Object<'py>; 4]>> {
        Ok(if self.fields.len() == 1 { smallvec![values.clone()] } else { values.cast::<PyTuple>()?.iter().collect() })
    }
}

/// How the instances of a class go into a key. See `_identity.py`.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Identity {
    /// Unique in the process.
    pub serial: u64,
    name: String,
    parts: Parts,
    /// Gives an instance's plain spelling for a user's template, if it has one.
    text: Option<Py<PyAny>>,
}

#[derive(FromPyObject)]
enum Parts {
    Attributes(Vec<Py<PyString>>),
    Function(Py<PyAny>),
}

#[pymethods]
impl Identity {
    #[new]
    #[pyo3(signature = (name, parts, text=None))]
    fn new(name: String, parts: Parts, text: Option<Py<PyAny>>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { serial: MADE.fetch_add(1, Relaxed), name, parts, text }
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

/// A key that the user spelled out.
#[inline(always)]
pub fn spelled<'a>(key: &'a Object<'_>) -> PyResult<&'a str> {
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
}

impl Writer<'_> {
    #[inline(always)]
    fn value(&self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Buffer) -> PyResult<()> {
        if let Some(number) = exactly::<PyInt>(value) {
            match host::small_integer(number) {
                Some(number) => key.put(itoa::Buffer::new().format(number).as_bytes()),
                None => key.put(big_integer(value)?.to_str()?.as_bytes()),
            }
        } else if let Some(text) = exactly::<PyString>(value) {
            match typed {
                true => quote(utf8(text)?, key),
                false => key.put(utf8(text)?.as_bytes()),
            }
        } else if value.is_none() {
            if !typed && !self.is_tag {
                return Err(self.ambiguous_none());
            }
            key.put(b"None");
        } else if let Some(flag) = exactly::<PyBool>(value) {
            key.put(if flag.is_true() { b"True" } else { b"False" });
        } else {
            return self.other(value, typed, depth + 1, key);
        }
        Ok(())
    }

    #[cold]
    fn ambiguous_none(&self) -> PyErr {
        InvalidKey::new_err(format!(
            "`{}` is None, which would share an entry with the text \"None\": \
             make `key=` a function that returns a str for every call",
            self.template.fields[self.field]
        ))
    }

    fn other(&self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Buffer) -> PyResult<()> {
        if let Some(number) = exactly::<PyFloat>(value) {
            Ok(write!(key, "{:?}", number.value())?)
        } else if let Some(bytes) = exactly::<PyBytes>(value) {
            Ok(write!(key, "b\"{}\"", bytes.as_bytes().escape_ascii())?)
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
            unordered(b"{", dict.copy()?.iter(), key, |(name, item), text| {
                self.value(&name, true, depth, text)?;
                text.put(b":");
                self.value(&item, true, depth, text)
            })
        } else if value.is_exact_instance_of::<PySet>() || value.is_exact_instance_of::<PyFrozenSet>() {
            unordered(b"set{", value.try_iter()?, key, |item, text| self.value(&item?, true, depth, text))
        } else {
            self.instance(value, typed, depth, key)
        }
    }

    fn sequence<'py>(
        &self,
        brackets: &[u8; 2],
        items: impl Iterator<Item = Object<'py>>,
        depth: usize,
        key: &mut Buffer,
    ) -> PyResult<()> {
        key.put(&brackets[..1]);
        for (position, item) in items.enumerate() {
            if position > 0 {
                key.put(b",");
            }
            self.value(&item, true, depth, key)?;
        }
        key.put(&brackets[1..]);
        Ok(())
    }

    fn instance(&self, value: &Object<'_>, typed: bool, depth: usize, key: &mut Buffer) -> PyResult<()> {
        let Ok(identity) = identity_of(value)?.cast_into::<Identity>() else {
            return Err(InvalidKey::new_err(format!(
                "`{}` holds a {}, which has no stable identity and cannot be part of a key. {}",
                self.template.fields[self.field],
                class_name(value),
                self.template.advice
            )));
        };
        let (py, identity) = (value.py(), identity.get());
        if let (Some(text), false) = (&identity.text, typed) {
            return self.value(&host::call(text.bind(py), (value,))?, false, depth, key);
        }
        key.put(identity.name.as_bytes());
        key.put(b"<");
        match &identity.parts {
            Parts::Function(parts) => self.value(&host::call(parts.bind(py), (value,))?, true, depth, key)?,
            Parts::Attributes(names) => {
                for name in names {
                    let attribute = host::attribute(value, name).or_else(|missing| {
                        declared(py, || drop(missing));
                        value.getattr(name)
                    })?;
                    self.value(&attribute, true, depth, key)?;
                    key.put(b",");
                }
            }
        }
        key.put(b">");
        Ok(())
    }
}

/// The `Identity` of the value's class, or `None`.
pub fn identity_of<'py>(value: &Object<'py>) -> PyResult<Object<'py>> {
    static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    static LEARN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, class) = (value.py(), value.get_type());
    match KNOWN.import(py, "herdgate._identity", "known")?.get_item(&class)? {
        Some(identity) => Ok(identity),
        None => host::call(LEARN.import(py, "herdgate._identity", "learn")?, (class,)),
    }
}

/// Writes the items in the order of their texts.
fn unordered<T>(
    opening: &[u8],
    items: impl Iterator<Item = T>,
    key: &mut Buffer,
    write: impl Fn(T, &mut Buffer) -> PyResult<()>,
) -> PyResult<()> {
    let (mut texts, mut spans) = (Buffer::default(), SmallVec::<[Range<usize>; 8]>::new());
    for item in items {
        let start = texts.len();
        write(item, &mut texts)?;
        spans.push(start..texts.len());
    }
    spans.sort_unstable_by_key(|span| &texts[span.clone()]);
    key.put(opening);
    for (position, span) in spans.into_iter().enumerate() {
        if position > 0 {
            key.put(b",");
        }
        key.put(&texts[span]);
    }
    key.put(b"}");
    Ok(())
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
    host::utf8(text).ok_or_else(|| InvalidKey::new_err("a key cannot hold a lone surrogate: it is not Unicode"))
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

fn text_of(key: &[u8]) -> String {
    str::from_utf8(key).expect("keys are written in UTF-8").to_owned()
}
