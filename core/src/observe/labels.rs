//! The names of an entry's call and tags. They are kept only so that `inspect` can show them.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::names::CallName;

/// An entry keeps this many bytes of its tags' names. `inspect` shows the other tags as hashes.
const MOST_BYTES: usize = 1024;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// Returns the text as one word, which `unescaped` reads.
pub(super) fn escaped(text: &str) -> impl Iterator<Item = &str> + std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

pub(super) fn unescaped(word: &str) -> Cow<'_, str> {
    percent_decode_str(word).decode_utf8_lossy()
}

/// Some tags' names, each escaped and after a space.
#[derive(Clone, Debug, Default)]
pub(crate) struct TagNames(String);

impl TagNames {
    pub fn of(names: &[impl AsRef<str>]) -> Self {
        let mut list = Self::default();
        list.add(names);
        list
    }

    pub fn add(&mut self, names: &[impl AsRef<str>]) {
        names.iter().for_each(|name| self.add_word(&Cow::from(utf8_percent_encode(name.as_ref(), ESCAPED))));
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.split(' ').skip(1).for_each(|word| self.add_word(word));
    }

    pub fn add_those_of(&mut self, labels: &Labels) {
        labels.as_str().split(' ').skip(1).for_each(|word| self.add_word(word));
    }

    fn add_word(&mut self, word: &str) {
        if self.0.len() + word.len() < MOST_BYTES && !self.0.split(' ').any(|known| known == word) {
            self.0.extend([" ", word]);
        }
    }
}

/// A call's name, and then its tags' names. It is empty for a call that has neither.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels(Option<Arc<str>>);

impl Labels {
    pub fn new(name: &CallName, tags: &TagNames) -> Self {
        let is_empty = name.is_default() && tags.0.is_empty();
        Self((!is_empty).then(|| format!("{}{}", escaped(&name.text), tags.0).into()))
    }

    pub fn parse(text: &str) -> Self {
        Self((!text.is_empty()).then(|| text.into()))
    }

    /// Returns the labels of a call with this `name`, with more tags.
    pub fn with_tags(&self, name: &CallName, more: [&TagNames; 2]) -> Self {
        if more.iter().all(|names| names.0.is_empty()) {
            return self.clone();
        }
        let mut all = TagNames::default();
        all.add_those_of(self);
        more.into_iter().for_each(|names| all.merge(names));
        Self::new(name, &all)
    }

    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> Option<String> {
        Some(unescaped(self.0.as_ref()?.split(' ').next()?).into())
    }

    pub fn tag_names(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.as_str().split(' ').skip(1).map(unescaped)
    }
}
