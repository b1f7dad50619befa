//! The lines that an agent reads and writes.

use std::fmt::Display;
use std::str::FromStr;

use herdgate::{Entry, Setting, Value};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const NOT_FOUND: &str = "null";

/// A verb and its fields. A field may repeat.
#[derive(Clone)]
pub struct Line {
    pub verb: String,
    fields: Vec<(String, String)>,
}

impl Line {
    pub fn new(verb: &str) -> Self {
        Self { verb: verb.into(), fields: Vec::new() }
    }

    pub fn parse(text: &str) -> Self {
        let mut parts = text.split('\t');
        let line = Self::new(parts.next().unwrap_or_default());
        parts
            .filter_map(|field| field.split_once('='))
            .fold(line, |line, (name, value)| line.with(name, percent_decode_str(value).decode_utf8_lossy()))
    }

    pub fn print(&self) {
        let fields =
            self.fields.iter().map(|(name, value)| format!("\t{name}={}", utf8_percent_encode(value, ESCAPED)));
        println!("{}{}", self.verb, fields.collect::<String>());
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.push((name.into(), value.to_string()));
        self
    }

    /// Adds an entry's value, if there is an entry.
    pub fn with_entry(self, name: &str, entry: Option<&Entry>) -> Self {
        match entry {
            Some(entry) if entry.is_found() => self.with(name, String::from_utf8_lossy(entry.bytes())),
            Some(_) => self.with(name, NOT_FOUND),
            None => self,
        }
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.fields.iter().filter(|field| field.0 == name).map(|field| field.1.clone()).collect()
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        self.fields.iter().find(|field| field.0 == name)?.1.parse().ok()
    }

    pub fn required<T: FromStr>(&self, name: &str) -> T {
        self.optional(name).unwrap_or_else(|| panic!("`{}` needs `{name}`", self.verb))
    }

    pub fn value(&self) -> Value {
        value_of(self.required("value"))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (String, Value)> + use<> {
        self.all("key").into_iter().zip(self.all("value").into_iter().map(value_of))
    }

    /// The `opt.` fields, each name once.
    pub fn settings(&self) -> Vec<(&str, Setting)> {
        let mut settings: Vec<(&str, Setting)> = Vec::new();
        for (field, text) in &self.fields {
            match field.strip_prefix("opt.") {
                Some(name) if settings.iter().any(|seen| seen.0 == name) => {}
                Some(name @ ("tags" | "secret")) => {
                    settings.push((name, Setting::List(self.all(field).into_iter().map(Setting::Text).collect())));
                }
                Some(name) => settings.push((name, Setting::Text(text.clone()))),
                None => {}
            }
        }
        settings
    }
}

fn value_of(text: String) -> Value {
    if text == NOT_FOUND { Value::not_found() } else { text.into() }
}
