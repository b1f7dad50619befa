//! Reads a call's tags, and hashes them to choose its ticket.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use herdgate::Setting;
use herdgate::limits::{KEY_BYTES, TAGS};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};

use crate::errors::{InvalidOption, LimitExceeded, class_name};
use crate::ffi::objects::{Object, exactly};
use crate::keys::options::{is_collection, setting, text_of};

/// A hash of a call's tags. A ticket serves only calls with the tags that it was issued for, since
/// the core has checked its entry against those alone.
#[derive(Clone, Copy, Default)]
pub struct TagsId(pub u64);

impl TagsId {
    pub const NONE: Self = Self(0);

    pub fn of(tags: &[String]) -> Self {
        let mut id = Self::NONE;
        tags.iter().for_each(|tag| id.add(tag.as_bytes()));
        id
    }

    /// Hashes the `tags` option.
    #[inline]
    pub fn of_option(value: &Object<'_>) -> PyResult<Self> {
        let mut id = Self::NONE;
        each_tag(value, |tag| {
            id.add(tag.as_bytes());
            Ok(())
        })?;
        Ok(id)
    }

    #[inline]
    pub fn add(&mut self, tag: &[u8]) {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        self.0 = HASHER.hash_one((self.0, tag));
    }
}

/// Reads the `tags` option: one tag, a collection of them, or `None`.
#[pyfunction(name = "read_tags")]
pub fn read(value: &Object<'_>) -> PyResult<Vec<String>> {
    let mut tags = Vec::new();
    each_tag(value, |tag| push(&mut tags, tag))?;
    Ok(tags)
}

/// Like `setting`, for an option that may be `tags`, which are read within their limits.
pub fn named_setting(name: &str, value: &Object<'_>) -> PyResult<Setting> {
    if name != "tags" || !is_collection(value) {
        return setting(value);
    }
    Ok(Setting::List(read(value)?.into_iter().map(Setting::Text).collect()))
}

/// Reads the tags to invalidate. It refuses `None`, which here is probably a mistake.
pub fn read_groups(groups: &[Object<'_>]) -> PyResult<Vec<String>> {
    let mut tags = Vec::new();
    for group in groups {
        if group.is_none() {
            return Err(InvalidOption::new_err("`tags` takes a str or a list of them, not None"));
        }
        each_tag(group, |tag| push(&mut tags, tag))?;
    }
    Ok(tags)
}

pub fn check_length(tag: &[u8]) -> PyResult<()> {
    if tag.len() > KEY_BYTES {
        let message = format!("a tag has {} bytes, and the limit is {KEY_BYTES}; hash its long part", tag.len());
        return Err(LimitExceeded::new_err(message));
    }
    Ok(())
}

/// Adds a tag, and fails once there are sure to be too many. Repeats do not count.
fn push(tags: &mut Vec<String>, tag: &str) -> PyResult<()> {
    if tags.len() == 2 * TAGS {
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > TAGS {
            return Err(LimitExceeded::new_err(format!("more than {TAGS} tags were given; use fewer, broader tags")));
        }
    }
    tags.push(tag.to_owned());
    Ok(())
}

#[inline]
fn each_tag(value: &Object<'_>, mut take: impl FnMut(&str) -> PyResult<()>) -> PyResult<()> {
    let mut take = |tag: &Object<'_>| match tag.cast::<PyString>() {
        Ok(tag) => text_of(tag).and_then(|tag| check_length(tag.as_bytes()).and_then(|()| take(tag))),
        Err(_) => Err(InvalidOption::new_err(format!("`tags` takes a str or a list of them, not {}", class_name(tag)))),
    };
    if let Some(list) = exactly::<PyList>(value) {
        list.iter().try_for_each(|tag| take(&tag))
    } else if is_collection(value) {
        value.try_iter()?.try_for_each(|tag| take(&tag?))
    } else if value.is_none() {
        Ok(())
    } else {
        take(value)
    }
}
