//! Tells apart the calls for which a `key` function gives one key only because an argument holds a separator.
//!
//! The function's template is unknown, so the arguments' texts are looked for in its result.

use std::collections::BTreeMap;
use std::io::Write;
use std::iter::successors;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyTuple};

use crate::ffi::objects::{self, Object, exactly};

/// With more texts than this, only those that hold a separator are looked for.
const MOST_TEXTS: usize = 16;
/// This bounds the search in a long key that repeats a text.
const MOST_PLACES: usize = 256;
/// How many containers deep the texts are read, which is enough for a list among `*args`.
pub const DEPTH: usize = 2;

/// Returns the variant of a key that a function made from these arguments.
#[pyfunction]
pub fn split_variant<'py>(key: &Object<'py>, argument: Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
    let mut variant = Vec::new();
    distinguish(key, &[argument], &mut variant)?;
    Ok(PyBytes::new(key.py(), &variant))
}

/// Adds to the variant each argument whose end or start in the key could be elsewhere.
pub fn distinguish(key: &Object<'_>, arguments: &[Object<'_>], variant: &mut Vec<u8>) -> PyResult<()> {
    let Some(key) = key.cast::<PyString>().ok().and_then(|key| key.to_str().ok()) else { return Ok(()) };
    let mut texts = Vec::new();
    arguments.iter().for_each(|argument| collect(argument, DEPTH, &mut texts));
    let holds_separator = |text: &String| text.bytes().any(is_separator);
    if texts.len() < 2 && !texts.iter().any(holds_separator) {
        return Ok(());
    }
    let is_few = texts.len() <= MOST_TEXTS;
    let key = key.to_ascii_lowercase();
    let wanted = texts.iter().enumerate().filter(|(_, text)| !text.is_empty() && (is_few || holds_separator(text)));
    let found: Vec<_> = wanted.filter(|(_, text)| key.contains(*text)).collect();
    for (index, text) in &found {
        let mut held = BTreeMap::new();
        for place in places(&key, text) {
            let before = place.before.filter(|byte| is_separator(*byte));
            // Between two fields, anything but a letter or a digit is a separator.
            let after = place.after.filter(|byte| is_separator(*byte) || (found.len() > 1 && !is_word(Some(*byte))));
            for separator in before.into_iter().chain(after).filter(|byte| text.as_bytes().contains(byte)) {
                held.entry(separator).or_insert(place.start);
            }
        }
        for (separator, start) in held {
            let count = |part: &str| part.bytes().filter(|byte| *byte == separator).count();
            write!(variant, "holds {index},{separator},{},{};", count(&key[..start]), count(text))?;
        }
    }
    let stands_alone = |text: &str| places(&key, text).any(|place| !is_word(place.before) && !is_word(place.after));
    if is_few && !found.iter().all(|(_, text)| stands_alone(text)) {
        let mut pairs = found.iter().flat_map(|first| found.iter().map(move |second| (first, second)));
        if pairs.any(|(first, second)| first.0 != second.0 && key.contains(&format!("{}{}", first.1, second.1))) {
            write!(variant, "touching {:?};", texts.iter().map(String::len).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

/// Punctuation separates fields, except `-`, `_` and `.`, which are common in slugs, UUIDs and file names.
pub fn is_separator(byte: u8) -> bool {
    byte.is_ascii_punctuation() && !matches!(byte, b'-' | b'_' | b'.')
}

/// Returns the items of a tuple or a list, or a dict's values. It runs no Python code.
pub fn items<'py>(value: &Object<'py>) -> Option<Vec<Object<'py>>> {
    if let Ok(tuple) = value.cast::<PyTuple>() {
        Some(tuple.iter().collect())
    } else if let Some(list) = exactly::<PyList>(value) {
        Some(list.iter().collect())
    } else {
        exactly::<PyDict>(value).map(|dict| objects::items(dict).map(|(_, item)| item).collect())
    }
}

/// Collects the texts of strings and integers, in lower case, since a key function often changes the case.
fn collect(value: &Object<'_>, depth: usize, texts: &mut Vec<String>) {
    if let Some(number) = exactly::<PyInt>(value) {
        texts.extend(objects::small_integer(number).map(|number| number.to_string()));
    } else if let Ok(text) = value.cast::<PyString>() {
        texts.push(text.to_string_lossy().to_ascii_lowercase());
    } else if depth > 0 {
        items(value).iter().flatten().for_each(|item| collect(item, depth - 1, texts));
    }
}

/// Where a text occurs in a key, and the bytes on either side.
struct Place {
    start: usize,
    before: Option<u8>,
    after: Option<u8>,
}

/// Returns the places of a text that is not empty. They may overlap.
fn places<'a>(key: &'a str, text: &'a str) -> impl Iterator<Item = Place> + 'a {
    let step = text.chars().next().map_or(1, char::len_utf8);
    let starts = successors(key.find(text), move |last| Some(last + step + key[last + step..].find(text)?));
    starts.take(MOST_PLACES).map(|start| Place {
        start,
        before: key.as_bytes()[..start].last().copied(),
        after: key.as_bytes().get(start + text.len()).copied(),
    })
}

fn is_word(byte: Option<u8>) -> bool {
    byte.is_some_and(|byte| byte.is_ascii_alphanumeric())
}
