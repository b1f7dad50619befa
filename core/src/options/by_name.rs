//! Sets options by name, as bindings do, and advises on a name that is unknown.

use super::call::Options;
use super::config::{Config, missing};
use super::setting::{Dialect, Given, Setting};
use super::table::Reader;
use crate::error::{Error, Result, quoted};

/// Each pair is another library's name for an option, in lower case and without underscores, and ours.
const SYNONYMS: &[(&str, &str)] = &[
    ("expire", "ttl"),
    ("expires", "ttl"),
    ("expiresin", "ttl"),
    ("expirationtime", "ttl"),
    ("maxage", "ttl"),
    ("prefix", "namespace"),
    ("keyprefix", "namespace"),
    ("url", "redis"),
    ("grace", "stale_if_error"),
    ("stalewhilerevalidate", "stale"),
];

impl Options {
    /// Sets an option by the name, and from the value, that a host gave.
    pub fn set(&mut self, name: &str, value: Setting, dialect: Dialect) -> Result<()> {
        if let Some((name, read)) = find(Self::READERS, name, dialect) {
            return apply(self, read, &Given { name, value, dialect });
        }
        if find(Config::READERS, name, dialect).is_some() {
            return Err(Error::option(format!("`{name}` belongs to the whole cache; give it when you make the cache")));
        }
        let signal = (dialect == Dialect::Node).then_some("signal");
        Err(unknown(name, names(Self::READERS).chain(binding_names(dialect)).chain(signal), dialect))
    }
}

impl Config {
    /// Sets an option or a default by the name, and from the value, that a host gave.
    pub fn set(&mut self, name: &str, value: Setting, dialect: Dialect) -> Result<()> {
        if let Some((name, read)) = find(Self::READERS, name, dialect) {
            return apply(self, read, &Given { name, value, dialect });
        }
        if let Some((name, read)) = find(Options::READERS, name, dialect) {
            return apply(&mut self.defaults, read, &Given { name, value, dialect });
        }
        Err(unknown(name, names(Self::READERS).chain(names(Options::READERS)).chain(binding_names(dialect)), dialect))
    }
}

impl Dialect {
    /// Returns the one of the `known` options that the host calls `name`.
    pub(crate) fn find(self, name: &str, known: &[&'static str]) -> Result<&'static str> {
        let known = || known.iter().copied();
        known().find(|known| self.spells(known, name)).ok_or_else(|| unknown(name, known(), self))
    }

    fn spells(self, known: &str, given: &str) -> bool {
        // This runs for each option of a call, so it allocates only for names that differ in Node.
        if self == Self::Node && known.contains('_') { self.spell(known) == given } else { known == given }
    }
}

fn find<T>(readers: &[(&'static str, Reader<T>)], name: &str, dialect: Dialect) -> Option<(&'static str, Reader<T>)> {
    readers.iter().copied().find(|(known, _)| dialect.spells(known, name))
}

/// A null leaves an option at its default, except where that would hide a mistake.
fn apply<T>(table: &mut T, read: Reader<T>, given: &Given) -> Result<()> {
    match (given.name, &given.value) {
        // Some caches read a null `ttl` as "forever", and others as "the default".
        ("ttl", Setting::Null) => Err(given.refuse("a duration (infinity for no expiry), or left out for the default")),
        ("redis" | "namespace" | "secret" | "password_file", Setting::Null) => {
            Err(missing(&given.dialect.spell(given.name)))
        }
        (_, Setting::Null) => Ok(()),
        _ => read(table, given),
    }
}

fn names<T>(readers: &[(&'static str, Reader<T>)]) -> impl Iterator<Item = &'static str> {
    readers.iter().map(|(name, _)| *name)
}

/// Lists the options that a binding takes out before the rest reach the core.
fn binding_names(dialect: Dialect) -> Vec<&'static str> {
    match dialect {
        Dialect::Python | Dialect::Node => vec!["share", "types"],
        Dialect::Rust | Dialect::C => Vec::new(),
    }
}

/// Makes the error for an unknown option, which suggests the likeliest of the `known` ones.
fn unknown(given: &str, known: impl Iterator<Item = &'static str>, dialect: Dialect) -> Error {
    let known: Vec<String> = known.map(|name| dialect.spell(name)).collect();
    let likeness = |name: &String| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &given.to_lowercase());
    let plain = given.to_lowercase().replace('_', "");
    let synonym = SYNONYMS.iter().find(|(theirs, _)| *theirs == plain).map(|(_, ours)| dialect.spell(ours));
    let nearest =
        || known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.6);
    let advice = match synonym.as_ref().filter(|ours| known.contains(ours)).or_else(nearest) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the options are {}", known.join(", ")),
    };
    Error::option(format!("unknown option {}; {advice}", quoted(given)))
}
