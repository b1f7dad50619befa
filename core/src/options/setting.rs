//! Options as hosts and people give them, turned into typed values.

use std::time::Duration;

use crate::error::{Error, Result, quoted};
use crate::time::FOREVER;

/// Any longer duration counts as endless.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The host that gives an option, which fixes the unit of bare numbers and the spelling of names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Seconds and `snake_case`.
    Rust,
    /// Seconds and `snake_case`.
    Python,
    /// Milliseconds and `camelCase`.
    Node,
    /// Milliseconds and `snake_case`.
    C,
}

impl Dialect {
    /// Returns an option's name as the host writes it.
    pub(super) fn spell(self, name: &str) -> String {
        let mut words = name.split('_');
        match self {
            Self::Node => {
                let first = words.next().unwrap_or_default().to_owned();
                words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
            }
            _ => name.to_owned(),
        }
    }
}

/// An option's value, as a host gave it.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    /// `None`, `null` or `undefined`.
    Null,
    /// A boolean.
    Bool(bool),
    /// A number; as a duration, in the dialect's unit.
    Number(f64),
    /// A duration with its own unit.
    Duration(Duration),
    /// Text, which may spell a value of any other kind.
    Text(String),
    /// Raw bytes.
    Bytes(Vec<u8>),
    /// A sequence.
    List(Vec<Setting>),
    /// A mapping from names to values.
    Map(Vec<(String, Setting)>),
    /// A value of no use to any option, by the name of its type.
    Other(String),
}

impl Setting {
    /// Reads a duration that is the argument `name` of a call, as an option's would be read.
    pub fn into_duration(self, name: &'static str, dialect: Dialect) -> Result<Duration> {
        Given { name, value: self, dialect }.duration()
    }
}

/// One option being read.
pub(crate) struct Given {
    pub name: &'static str,
    pub value: Setting,
    pub dialect: Dialect,
}

impl Given {
    pub fn duration(&self) -> Result<Duration> {
        let (unit, per_second) = match self.dialect {
            Dialect::Rust | Dialect::Python => ("seconds", 1.0),
            Dialect::Node | Dialect::C => ("milliseconds", 1000.0),
        };
        let duration = match &self.value {
            Setting::Duration(duration) => Some(*duration),
            Setting::Number(number) if *number >= 0.0 => {
                Some(Duration::try_from_secs_f64(number / per_second).unwrap_or(FOREVER))
            }
            // The text is put in lower case, or humantime would read "5M" as months.
            Setting::Text(text) => match text.trim().to_lowercase().as_str() {
                "inf" | "infinity" | "forever" => Some(FOREVER),
                text => humantime::parse_duration(text).ok(),
            },
            _ => None,
        };
        let wanted =
            || format!("a duration: 0 or more {unit} as a number, or text with a unit, such as \"90s\" or \"5m\"");
        duration.map(endless_if_vast).ok_or_else(|| self.refuse(&wanted()))
    }

    pub fn number(&self) -> Result<f64> {
        match &self.value {
            Setting::Number(number) => Some(*number),
            Setting::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.refuse("a number"))
    }

    pub fn count(&self) -> Result<u64> {
        let whole = self.number().ok().filter(|number| *number >= 0.0 && number.fract() == 0.0);
        whole.map(|number| number as u64).ok_or_else(|| self.refuse("a whole number, not negative"))
    }

    pub fn size(&self) -> Result<u64> {
        match &self.value {
            Setting::Text(text) => text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()),
            _ => self.count().ok(),
        }
        .ok_or_else(|| self.refuse("a number of bytes, or text such as \"64MiB\""))
    }

    pub fn switch(&self) -> Result<bool> {
        match &self.value {
            Setting::Bool(on) => Some(*on),
            Setting::Number(number) if *number == 0.0 || *number == 1.0 => Some(*number == 1.0),
            Setting::Text(text) => parse_switch(text),
            _ => None,
        }
        .ok_or_else(|| self.refuse("true or false"))
    }

    /// Reads text, or a number that stands for its digits.
    pub fn label(&self) -> Result<String> {
        match &self.value {
            Setting::Text(text) => Ok(text.clone()),
            Setting::Number(number) if number.is_finite() => Ok(number.to_string()),
            _ => Err(self.refuse("text")),
        }
    }

    /// Reads one text, or a list of them.
    pub fn texts(&self) -> Result<Vec<String>> {
        let text = |item: &Setting| match item {
            Setting::Text(text) => Ok(text.clone()),
            other => Err(Given { value: other.clone(), ..*self }.refuse("a list of strings")),
        };
        self.items().iter().map(text).collect()
    }

    pub fn items(&self) -> &[Setting] {
        match &self.value {
            Setting::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    pub fn refuse(&self, wanted: &str) -> Error {
        let given = match &self.value {
            Setting::Null => "nothing".to_owned(),
            Setting::Bool(on) => on.to_string(),
            Setting::Number(number) => number.to_string(),
            Setting::Duration(duration) => format!("{duration:?}"),
            Setting::Text(text) => quoted(text),
            Setting::Bytes(_) => "bytes".to_owned(),
            Setting::List(_) => "a list".to_owned(),
            Setting::Map(_) => "a mapping".to_owned(),
            Setting::Other(kind) => format!("a value of type {kind}"),
        };
        Error::option(format!("`{}` must be {wanted}; got {given}", self.dialect.spell(self.name)))
    }
}

pub(crate) fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

pub(crate) fn endless_if_vast(duration: Duration) -> Duration {
    if duration > CENTURY { FOREVER } else { duration }
}
