//! Leaves the parameters of `ignore_query` out of a response's key.

use std::borrow::Cow;

use url::form_urlencoded;

use super::vary::matches;
use crate::error::{Error, Result, quoted};

#[derive(Default)]
pub(super) struct QueryRules {
    ignored: Vec<String>,
}

impl QueryRules {
    pub fn new(ignore_query: &[String]) -> Result<Self> {
        Ok(Self { ignored: ignore_query.iter().map(|given| pattern(given)).collect::<Result<_>>()? })
    }

    /// Drops the ignored parameters. The others keep their order and spelling, since a handler may depend on both.
    pub fn apply<'a>(&self, query: &'a [u8]) -> Cow<'a, [u8]> {
        if self.ignored.is_empty() || query.is_empty() {
            return query.into();
        }
        let kept: Vec<_> = query.split(|byte| *byte == b'&').filter(|pair| !self.ignores(pair)).collect();
        kept.join(&b'&').into()
    }

    fn ignores(&self, pair: &[u8]) -> bool {
        let Some((name, _)) = form_urlencoded::parse(pair).next() else { return false };
        // Some parsers start another parameter at a semicolon.
        !pair.contains(&b';') && self.ignored.iter().any(|pattern| matches(pattern, &name))
    }
}

fn pattern(given: &str) -> Result<String> {
    let pattern = given.trim();
    if pattern.is_empty() || pattern.strip_suffix('*').unwrap_or(pattern).contains(['*', '?', '&', '=', ',']) {
        return Err(Error::option(format!(
            "{} is no query parameter to ignore; give one name in each item, such as \"gclid\" or \"utm_*\"",
            quoted(given)
        )));
    }
    Ok(pattern.to_owned())
}
