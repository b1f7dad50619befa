//! The text of a key, whether the user gave it or a template wrote it.

use std::io::Write;

use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use crate::errors::{InvalidKey, class_name};
use crate::ffi::objects::{Object, exactly};

/// Bytes that stay on the stack unless they are long.
pub type Buffer = SmallVec<[u8; 128]>;

/// A key or a tag, as it is written.
#[derive(Default)]
pub struct Key {
    pub text: Buffer,
    /// Tells apart calls that have one key but must not share a value, such as those with a dict in two
    /// orders. An invalidation of the key reaches all of its variants. This is UTF-8 and usually empty. It
    /// holds no argument's value, so the ids of a batch have few different ones.
    pub variant: Vec<u8>,
}

impl Key {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.text).expect("keys are written in UTF-8")
    }

    /// Labels what was added to the variant after `start`, if anything, with the position of the item that added it.
    #[inline(always)]
    pub fn end_item(&mut self, position: usize, start: usize) -> PyResult<()> {
        let length = self.variant.len() - start;
        if length > 0 {
            write!(self.variant, "@{position},{length};")?;
        }
        Ok(())
    }
}

/// Returns the text of a key that the user gave.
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

#[inline(always)]
pub fn utf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<&'a str> {
    text.to_str().map_err(|_| InvalidKey::new_err("a key cannot hold a lone surrogate: it is not Unicode"))
}
