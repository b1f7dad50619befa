use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::limits;

/// An entry's tags, as sorted hashes. A collision can only invalidate too much.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Tags {
    #[default]
    None,
    Listed(Arc<[u64]>),
    /// More were inherited than can be listed, so any tag's invalidation ends the entry.
    Any,
}

impl Tags {
    pub fn parse(names: &[impl AsRef<str>]) -> Result<Self> {
        if names.is_empty() {
            return Ok(Self::None);
        }
        names.iter().try_for_each(|name| limits::check_name("tag", name.as_ref()))?;
        let hashes = distinct(names.iter().map(|name| xxh3_64(name.as_ref().as_bytes())).collect());
        limits::check_tag_count(hashes.len())?;
        Ok(Self::listing(hashes))
    }

    pub fn from_hashes(hashes: Vec<u64>) -> Self {
        Self::listing(distinct(hashes))
    }

    pub fn hashes(&self) -> &[u64] {
        match self {
            Self::Listed(hashes) => hashes,
            Self::None | Self::Any => &[],
        }
    }

    /// Whether invalidating this tag ends an entry with these.
    pub fn contains(&self, tag: u64) -> bool {
        *self == Self::Any || self.hashes().binary_search(&tag).is_ok()
    }

    /// Returns true if every invalidation that ends an entry with `other` ends one with these tags too.
    pub fn includes(&self, other: &Self) -> bool {
        *self == Self::Any || (*other != Self::Any && other.hashes().iter().all(|tag| self.contains(*tag)))
    }

    pub fn union(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => Self::Any,
            (Self::None, tags) | (tags, Self::None) => tags.clone(),
            (Self::Listed(ours), Self::Listed(theirs)) => Self::from_hashes([&**ours, &**theirs].concat()),
        }
    }

    fn listing(hashes: Vec<u64>) -> Self {
        match hashes.len() {
            0 => Self::None,
            1..=limits::TAGS => Self::Listed(hashes.into()),
            _ => Self::Any,
        }
    }
}

fn distinct(mut hashes: Vec<u64>) -> Vec<u64> {
    // The stable sort merges two sorted runs in linear time, which is what a union gives it.
    hashes.sort();
    hashes.dedup();
    hashes
}
