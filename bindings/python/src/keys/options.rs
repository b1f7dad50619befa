//! Converts Python's option values to the core's settings, and to a fingerprint that identifies their view.

use std::time::Duration;

use herdgate::Setting;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyDelta, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PyMapping, PySet, PyString, PyTuple, PyType,
};
use smallvec::SmallVec;

use crate::errors::{InvalidOption, class_name};
use crate::ffi::objects::{self, Object, exactly};
use crate::keys::key::Buffer;

pub fn setting(value: &Object<'_>) -> PyResult<Setting> {
    if !is_collection(value) {
        return match scalar(value)? {
            Setting::Other(_) if value.cast::<PyMapping>().is_ok() => mapping(value.cast()?),
            scalar => Ok(scalar),
        };
    }
    let items = value.try_iter()?.map(|item| scalar(&item?));
    Ok(Setting::List(items.collect::<PyResult<_>>()?))
}

/// Reads the `final_errors` option: one exception class, a collection of them, or `None` for the default.
pub fn exception_classes(value: &Object<'_>) -> PyResult<Option<Py<PyTuple>>> {
    if value.is_none() {
        return Ok(None);
    }
    let classes = if is_collection(value) { value.try_iter()?.collect::<PyResult<_>>()? } else { vec![value.clone()] };
    for class in &classes {
        let given = match class.cast::<PyType>() {
            Ok(class) if class.is_subclass_of::<PyException>()? => continue,
            Ok(class) => format!("{}, which is no subclass of Exception", class.qualname()?),
            Err(_) => format!("a value of type {}", class_name(class)),
        };
        let message = format!("`final_errors` takes exception classes, as in (NotFound, Forbidden); got {given}");
        return Err(InvalidOption::new_err(message));
    }
    Ok(Some(PyTuple::new(value.py(), classes)?.unbind()))
}

/// Tells one call's options from another's. Making it runs no Python code.
#[derive(Default)]
pub struct Fingerprint<'py> {
    /// Every option but the tags, which often differ for each key.
    pub bytes: Buffer,
    /// The objects whose addresses are in `bytes`. They must live as long as it is kept.
    pub objects: SmallVec<[Object<'py>; 2]>,
    /// The `tags` option, if it was given.
    pub tags: Option<Object<'py>>,
}

impl<'py> Fingerprint<'py> {
    #[inline]
    pub fn add_options(&mut self, options: &Bound<'py, PyDict>) -> PyResult<()> {
        for (name, value) in objects::items(options) {
            match name.cast::<PyString>()?.to_str()? {
                "tags" => self.tags = Some(value),
                name => {
                    self.add_text(name);
                    self.add_value(&value)?;
                }
            }
        }
        Ok(())
    }

    fn add_value(&mut self, value: &Object<'py>) -> PyResult<()> {
        if self.add_scalar(value) {
            return Ok(());
        }
        if !is_collection(value) {
            self.add_object(value.clone());
            return Ok(());
        }
        self.add_word(b'[', value.len()? as u64);
        for item in value.try_iter()? {
            let item = item?;
            if !self.add_scalar(&item) {
                self.add_object(item);
            }
        }
        Ok(())
    }

    fn add_scalar(&mut self, value: &Object<'py>) -> bool {
        if let Some(number) = exactly::<PyInt>(value).and_then(objects::small_integer) {
            self.add_word(b'i', number as u64);
        } else if let Some(Ok(text)) = exactly::<PyString>(value).map(|text| text.to_str()) {
            self.add_text(text);
        } else if let Some(flag) = exactly::<PyBool>(value) {
            self.bytes.extend_from_slice(if flag.is_true() { b"T" } else { b"F" });
        } else if let Some(number) = exactly::<PyFloat>(value) {
            self.add_word(b'f', number.value().to_bits());
        } else if let Some(Ok(span)) = exactly::<PyDelta>(value).map(|d| d.extract::<Duration>()) {
            self.add_word(b'd', span.as_secs_f64().to_bits());
        } else {
            return false;
        }
        true
    }

    fn add_object(&mut self, object: Object<'py>) {
        self.add_word(b'@', object.as_ptr() as u64);
        self.objects.push(object);
    }

    fn add_text(&mut self, text: &str) {
        self.bytes.extend_from_slice(b"s");
        self.bytes.extend_from_slice(text.as_bytes());
        // This ends the text, since UTF-8 never holds it.
        self.bytes.extend_from_slice(&[0xff]);
    }

    fn add_word(&mut self, kind: u8, word: u64) {
        self.bytes.extend_from_slice(&[kind]);
        self.bytes.extend_from_slice(&word.to_le_bytes());
    }
}

fn mapping(value: &Bound<'_, PyMapping>) -> PyResult<Setting> {
    let mut pairs = Vec::new();
    for pair in value.items()? {
        let name = pair.get_item(0)?;
        let Ok(text) = name.cast::<PyString>() else {
            return Ok(Setting::Other(format!("a mapping with a key of type {}", class_name(&name))));
        };
        pairs.push((text_of(text)?.to_owned(), scalar(&pair.get_item(1)?)?));
    }
    Ok(Setting::Map(pairs))
}

fn scalar(value: &Object<'_>) -> PyResult<Setting> {
    Ok(if value.is_none() {
        Setting::Null
    } else if let Some(flag) = exactly::<PyBool>(value) {
        Setting::Bool(flag.is_true())
    } else if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() {
        let too_large = |_| Setting::Other("an integer this large".into());
        value.extract().map_or_else(too_large, Setting::Number)
    } else if let Ok(text) = value.cast::<PyString>() {
        Setting::Text(text_of(text)?.to_owned())
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Setting::Bytes(bytes.as_bytes().to_vec())
    } else if value.is_instance_of::<PyDelta>() {
        match value.extract() {
            Ok(duration) => Setting::Duration(duration),
            // The duration is negative, which the core refuses with its own message.
            Err(_) => Setting::Number(value.call_method0("total_seconds")?.extract()?),
        }
    } else {
        Setting::Other(class_name(value))
    })
}

pub fn is_collection(value: &Object<'_>) -> bool {
    value.is_instance_of::<PyList>()
        || value.is_instance_of::<PyTuple>()
        || value.is_instance_of::<PySet>()
        || value.is_instance_of::<PyFrozenSet>()
}

pub fn text_of<'a>(text: &'a Bound<'_, PyString>) -> PyResult<&'a str> {
    let message = "an option cannot hold a lone surrogate: it is not Unicode";
    text.to_str().map_err(|_| InvalidOption::new_err(message))
}
