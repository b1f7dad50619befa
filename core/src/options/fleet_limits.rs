//! The option `fleet_max_fetches`: one number, or one for each origin.

use super::setting::{Given, Setting};
use crate::error::{Error, Result, quoted};
use crate::limits;

/// The origin of the calls that name none.
pub(super) const DEFAULT_ORIGIN: &str = "default";

#[derive(Clone, Default)]
pub(crate) struct FleetLimits {
    /// Each origin's name and slots.
    pub origins: Vec<(String, u64)>,
    /// One number was given, so every origin counts against it.
    is_one_for_all: bool,
}

impl FleetLimits {
    pub(super) fn for_all(count: u64) -> Self {
        Self { origins: vec![(DEFAULT_ORIGIN.to_owned(), count)], is_one_for_all: true }
    }

    pub(super) fn add(&mut self, origin: &str, count: u64) {
        self.origins.push((origin.to_owned(), count));
        self.is_one_for_all = false;
    }

    /// Reads a number, a mapping, or text such as "default=20,pricing=5".
    pub(super) fn read(given: &Given) -> Result<Self> {
        let refuse = || given.refuse("a whole number, or one for each origin, as in \"default=20,pricing=5\"");
        let pair = |item: &str| {
            item.split_once('=').map(|(name, count)| (name.trim().to_owned(), Setting::Text(count.to_owned())))
        };
        let pairs = match &given.value {
            Setting::Map(pairs) => pairs.clone(),
            Setting::Text(text) if text.contains('=') => {
                let items = text.split(',').filter(|item| !item.trim().is_empty());
                items.map(pair).collect::<Option<_>>().ok_or_else(refuse)?
            }
            _ => return given.count().map(Self::for_all).map_err(|_| refuse()),
        };
        let mut limits = Self::default();
        for (origin, value) in pairs {
            limits.add(&origin, Given { value, ..*given }.count()?);
        }
        Ok(limits)
    }

    /// Returns the index of the limit that the origin's fetches count against.
    pub fn position(&self, origin: &str) -> Option<usize> {
        self.origins.iter().position(|(name, _)| self.is_one_for_all || name == origin)
    }

    pub(super) fn check(&self) -> Result<()> {
        for (index, (name, count)) in self.origins.iter().enumerate() {
            limits::check_name("origin", name)?;
            let problem = if *count == 0 {
                "must be at least 1; leave it out for no limit"
            } else if name.is_empty() {
                "has no name"
            } else if self.position(name) != Some(index) {
                "is given twice"
            } else {
                continue;
            };
            return Err(Error::option(format!("`fleet_max_fetches` for the origin {} {problem}", quoted(name))));
        }
        Ok(())
    }

    /// Refuses an origin that the limits do not name, since a typing error would lift its limit.
    pub fn check_origin(&self, origin: &str) -> Result<()> {
        if self.origins.is_empty() || origin == DEFAULT_ORIGIN || self.position(origin).is_some() {
            return Ok(());
        }
        let known: Vec<_> = self.origins.iter().map(|(name, _)| quoted(name)).collect();
        Err(Error::option(format!(
            "`fleet_max_fetches` has no limit for the origin {}; add one, or use one of {}",
            quoted(origin),
            known.join(", ")
        )))
    }
}
