//! Keys and tags from arguments. Built-in types are written without running Python code.

use std::io::Write;

use herdgate::limits::{KEY_BYTES, NESTING};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::errors::{InvalidKey, LimitExceeded, class_name};
use crate::host::{self, Object, exactly};

/// UTF-8, on the stack unless it is long.
pub type KeyBytes = SmallVec<[u8; 192]>;

/// Fixed text around a number of fields.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Template {
    /// One more than there are fields.
    literals: Vec<String>,
    /// Each field's name, for messages.
    fields: Vec<String>,
    /// Whether `1` and `"1"` differ. In a user's template they do not, so that it can be typed out.
    typed: bool,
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
    fn render(&self, values: &Object<'_>) -> PyResult<String> {
        let mut key = KeyBytes::new();
        self.write(values, &mut key)?;
        Ok(String::from_utf8_lossy(&key).into_owned())
    }

    /// As `render`, but never hashed to fit: a tag is invalidated by its text.
    fn render_tag(&self, values: &Object<'_>) -> PyResult<String> {
        let mut tag = KeyBytes::new();
        self.write_in_full(values, &mut tag)?;
        Ok(String::from_utf8_lossy(&tag).into_owned())
    }
}

impl Template {
    #[inline]
    pub fn write(&self, values: &Object<'_>, key: &mut KeyBytes) -> PyResult<()> {
        self.write_in_full(values, key)?;
        if key.len() > KEY_BYTES {
            hash_to_fit(key);
        }
        Ok(())
    }

    #[inline]
    fn write_in_full(&self, values: &Object<'_>, key: &mut KeyBytes) -> PyResult<()> {
        key.extend_from_slice(self.literals[0].as_bytes());
        if self.fields.len() == 1 {
            self.write_field(0, values, key)?;
        } else {
            let values = values.cast::<PyTuple>()?;
            for field in 0..self.fields.len() {
                self.write_field(field, &*values.get_borrowed_item(field)?, key)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn write_field(&self, field: usize, value: &Object<'_>, key: &mut KeyBytes) -> PyResult<()> {
        let writer = Writer { template: self, field };
        writer.value(value, self.typed, 0, key)?;
        key.extend_from_slice(self.literals[field + 1].as_bytes());
        Ok(())
    }
}

/// A key that the user spelled out.
#[inline]
pub fn spelled<'a>(key: &'a Object<'_>) -> PyResult<&'a str> {
    match key.cast::<PyString>() {
        Ok(key) => utf8(key),
        Err(_) => Err(InvalidKey::new_err(format!(
            "a key must be a str, not {}: build one that says what it names, such as f\"product:{{id}}\"",
            class_name(key)
        ))),
    }
}

struct Writer<'a> {
    template: &'a Template,
    field: usize,
}

impl Writer<'_> {
    #[inline]
    fn value(&self, value: &Object<'_>, typed: bool, depth: usize, key: &mut KeyBytes) -> PyResult<()> {
        if let Some(number) = exactly::<PyInt>(value) {
            match host::small_integer(number) {
                Some(number) => key.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
                None => key.extend_from_slice(big_integer(value)?.to_str()?.as_bytes()),
            }
        } else if let Some(text) = exactly::<PyString>(value) {
            match typed {
                true => quote(utf8(text)?, key),
                false => key.extend_from_slice(utf8(text)?.as_bytes()),
            }
        } else if value.is_none() {
            key.extend_from_slice(b"None");
        } else if let Some(flag) = exactly::<PyBool>(value) {
            key.extend_from_slice(if flag.is_true() { b"True" } else { b"False" });
        } else {
            return self.other(value, typed, depth + 1, key);
        }
        Ok(())
    }

    fn other(&self, value: &Object<'_>, typed: bool, depth: usize, key: &mut KeyBytes) -> PyResult<()> {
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
            let items = dict.copy()?.into_iter().map(|(name, item)| {
                let mut text = self.alone(&name, depth)?;
                text.push(b':');
                self.value(&item, true, depth, &mut text)?;
                Ok(text)
            });
            unordered(b"{", items, key)
        } else if value.is_exact_instance_of::<PySet>() || value.is_exact_instance_of::<PyFrozenSet>() {
            let items = value.try_iter()?.map(|item| self.alone(&item?, depth));
            unordered(b"set{", items, key)
        } else {
            self.instance(value, typed, depth, key)
        }
    }

    fn sequence<'py>(
        &self,
        brackets: &[u8; 2],
        items: impl Iterator<Item = Object<'py>>,
        depth: usize,
        key: &mut KeyBytes,
    ) -> PyResult<()> {
        key.push(brackets[0]);
        for (position, item) in items.enumerate() {
            if position > 0 {
                key.push(b',');
            }
            self.value(&item, true, depth, key)?;
        }
        key.push(brackets[1]);
        Ok(())
    }

    fn alone(&self, value: &Object<'_>, depth: usize) -> PyResult<KeyBytes> {
        let mut text = KeyBytes::new();
        self.value(value, true, depth, &mut text)?;
        Ok(text)
    }

    fn instance(&self, value: &Object<'_>, typed: bool, depth: usize, key: &mut KeyBytes) -> PyResult<()> {
        let identity = identity_of(value)?;
        if identity.is_none() {
            return Err(InvalidKey::new_err(format!(
                "`{}` holds a {}, which has no stable identity and cannot be part of a key. {}",
                self.template.fields[self.field],
                class_name(value),
                self.template.advice
            )));
        }
        let (name, parts, text): (Bound<'_, PyString>, Object<'_>, Option<Object<'_>>) = identity.extract()?;
        if let (Some(text), false) = (text, typed) {
            return self.value(&host::call(&text, (value,))?, false, depth, key);
        }
        key.extend_from_slice(name.to_str()?.as_bytes());
        key.push(b'<');
        self.value(&host::call(&parts, (value,))?, true, depth, key)?;
        key.push(b'>');
        Ok(())
    }
}

/// See `Identity` in `_identity.py`.
fn identity_of<'py>(value: &Object<'py>) -> PyResult<Object<'py>> {
    static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    static LEARN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, class) = (value.py(), value.get_type());
    match KNOWN.import(py, "herdgate._identity", "known")?.get_item(&class)? {
        Some(identity) => Ok(identity),
        None => host::call(LEARN.import(py, "herdgate._identity", "learn")?, (class,)),
    }
}

fn unordered(opening: &[u8], items: impl Iterator<Item = PyResult<KeyBytes>>, key: &mut KeyBytes) -> PyResult<()> {
    let mut items = items.collect::<PyResult<Vec<_>>>()?;
    items.sort_unstable();
    key.extend_from_slice(opening);
    key.extend_from_slice(&items.join(&b','));
    key.push(b'}');
    Ok(())
}

#[inline]
fn quote(text: &str, key: &mut KeyBytes) {
    key.push(b'"');
    let mut rest = text.as_bytes();
    while let Some(special) = rest.iter().position(|byte| matches!(byte, b'"' | b'\\')) {
        key.extend_from_slice(&rest[..special]);
        key.extend_from_slice(&[b'\\', rest[special]]);
        rest = &rest[special + 1..];
    }
    key.extend_from_slice(rest);
    key.push(b'"');
}

#[inline]
fn utf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<&'a str> {
    text.to_str().map_err(|_| InvalidKey::new_err("a key cannot hold a lone surrogate: it is not Unicode"))
}

fn big_integer<'py>(number: &Object<'py>) -> PyResult<Bound<'py, PyString>> {
    number.str().map_err(|_| LimitExceeded::new_err("an integer has too many digits to be part of a key"))
}

/// Keeps a readable start. The hash is a strong one, since arguments may come from strangers.
#[cold]
fn hash_to_fit(key: &mut KeyBytes) {
    const READABLE: usize = 128;
    let digest = Sha256::digest(&key[..]);
    let start = key[..READABLE].utf8_chunks().next();
    key.truncate(start.map_or(0, |chunk| chunk.valid().len()));
    key.push(b'#');
    for byte in digest {
        key.extend_from_slice(format!("{byte:02x}").as_bytes());
    }
}
