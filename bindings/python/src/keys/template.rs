//! A template makes a key or a tag from fixed text and a call's arguments.

use std::io::Write;
use std::ops::Range;

use herdgate::limits::{KEY_BYTES, VALUE_BYTES};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use sha2::{Digest, Sha256};
use smallvec::{SmallVec, smallvec};

use crate::errors::{InvalidKey, class_name};
use crate::ffi::fastcall::attached;
use crate::ffi::objects::Object;
use crate::keys::key::{Buffer, Key};
use crate::keys::splits::is_separator;
use crate::keys::tags;
use crate::keys::writer::Writer;

/// Fixed text around a number of fields.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Template {
    /// The text before, between and after the fields.
    literals: Vec<String>,
    /// Each field's name, for messages.
    fields: Vec<String>,
    /// Whether `1` and `"1"` differ. In a user's template they do not, so that it can be typed out.
    pub typed: bool,
    /// The advice in the message for a value that cannot be part of a key.
    advice: String,
    /// Returns what stands for a sentinel in the key, or `None` for any other object.
    sentinels: Option<Py<PyAny>>,
    /// What each field's annotation allows. This is empty if nothing is known.
    declared: Vec<Declared>,
}

/// Whether a field's annotation allows text, and whether it allows anything else.
#[derive(Clone, Copy, FromPyObject)]
struct Declared(bool, bool);

impl Declared {
    /// Returns true for a value whose text a value of the field's usual type could have too.
    fn is_unusual(self, value: &Object<'_>, text: &[u8]) -> bool {
        let (Self(allows_text, allows_others), is_text) = (self, value.is_instance_of::<PyString>());
        match (allows_text, allows_others) {
            (true, true) => is_text && text.strip_prefix(b"-").unwrap_or(text).iter().all(u8::is_ascii_digit),
            (true, false) => !is_text,
            (false, true) => is_text,
            (false, false) => false,
        }
    }
}

#[pymethods]
impl Template {
    #[new]
    #[pyo3(signature = (literals, fields, typed, advice, sentinels=None, declared=Vec::new()))]
    fn new(
        literals: Vec<String>,
        fields: Vec<String>,
        typed: bool,
        advice: String,
        sentinels: Option<Py<PyAny>>,
        declared: Vec<Declared>,
    ) -> Self {
        assert_eq!(literals.len(), fields.len() + 1);
        Self { literals, fields, typed, advice, sentinels, declared }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.sentinels)
    }

    /// Returns the key. `values` is the only field's value, or else a tuple with one for each field.
    fn key(&self, values: &Object<'_>) -> PyResult<String> {
        Ok(self.write(&self.unpack(values)?)?.as_str().into())
    }

    /// Like `key`, and also returns the variant.
    fn key_and_variant<'py>(&self, values: &Object<'py>) -> PyResult<(String, Bound<'py, PyBytes>)> {
        let key = self.write(&self.unpack(values)?)?;
        Ok((key.as_str().into(), PyBytes::new(values.py(), &key.variant)))
    }

    /// Returns the key and the variant in one text, for an entry that nobody invalidates by its key.
    fn render(&self, values: &Object<'_>) -> PyResult<String> {
        let mut key = self.write(&self.unpack(values)?)?;
        key.text.extend_from_slice(&key.variant);
        Ok(key.as_str().into())
    }

    /// Like `key`, but never hashes a long text, since a tag is invalidated by its text.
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
        let mut writer = self.writer(is_tag);
        key.text.extend_from_slice(self.literals[0].as_bytes());
        for (field, (value, literal)) in values.iter().zip(&self.literals[1..]).enumerate() {
            let (text_start, start) = (key.text.len(), key.variant.len());
            writer.field = &self.fields[field];
            if let Err(error) = writer.value(value, self.typed, 0, &mut key) {
                return Err(self.with_later_refusals(error, values, field));
            }
            if self.declared.get(field).is_some_and(|declared| declared.is_unusual(value, &key.text[text_start..])) {
                write!(key.variant, "type {};", class_name(value))?;
            }
            key.end_item(field, start)?;
            spans.push(text_start..key.text.len());
            key.text.extend_from_slice(literal.as_bytes());
        }
        if !self.typed && !is_tag {
            self.distinguish_splits(values, &spans, &mut key)?;
        }
        Ok(key)
    }

    #[inline(always)]
    fn writer(&self, is_tag: bool) -> Writer<'_> {
        Writer { field: "", advice: &self.advice, sentinels: self.sentinels.as_ref(), is_tag, room: VALUE_BYTES }
    }

    /// Adds to a field's refusal the later fields that would be refused too, so that one change mends the call.
    #[cold]
    fn with_later_refusals(&self, error: PyErr, values: &[Object<'_>], refused: usize) -> PyErr {
        let py = values[refused].py();
        attached(py, || {
            if !error.is_instance_of::<InvalidKey>(py) {
                return error;
            }
            let is_refused = |(value, _): &(&Object<'_>, &String)| {
                let written = self.writer(true).value(value, self.typed, 0, &mut Key::default());
                written.is_err_and(|error| error.is_instance_of::<InvalidKey>(py))
            };
            let later = values.iter().zip(&self.fields).skip(refused + 1).filter(is_refused);
            let names: Vec<_> = later.map(|(value, name)| format!("`{name}` (a {})", class_name(value))).collect();
            match names.is_empty() {
                true => error,
                false => InvalidKey::new_err(format!("{}. The same goes for {}", error.value(py), names.join(", "))),
            }
        })
    }

    /// Gives a call its own variant if a field holds a separator. "{a}:{b}" makes one key of ("x:y", "z")
    /// and ("x", "y:z"), so the variant names the template and says where this call's fields end.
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

/// Shortens a key to a readable start and a hash. The hash is strong, since strangers may choose the arguments.
#[cold]
fn hashed_to_fit(key: &[u8]) -> Buffer {
    const READABLE: usize = 128;
    let mut short = Buffer::default();
    short.extend_from_slice(key[..READABLE].utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_bytes());
    short.extend_from_slice(b"#");
    for byte in Sha256::digest(key) {
        short.extend_from_slice(format!("{byte:02x}").as_bytes());
    }
    short
}
