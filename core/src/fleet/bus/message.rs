//! The messages that the scripts publish on the bus. docs/stored-format.md lists them.

use std::time::Duration;

use crate::fleet::names::Names;
use crate::time::Time;
use crate::validity::Update;

/// This stands among the tags of a soft invalidation. A release that does not know it reads a hard one.
const SOFT: &str = "0";
/// A failure's description is cut to this many characters.
const LONGEST_CAUSE: usize = 200;

#[derive(Debug, PartialEq)]
pub(crate) enum Message {
    /// Another process changed or deleted the key.
    Invalidated(String),
    /// Another process refreshed the key.
    Refreshed(String),
    /// Something has happened to a fetch that somebody waits for. `field` names its variant.
    Lease {
        key: String,
        field: u64,
        news: LeaseNews,
    },
    Ledger(Update),
    /// Our own heartbeat, sent at this time, has come round.
    Beat(Time),
    /// A script has sent this token to our own channel.
    Echo(u64),
    /// A pause has begun or ended.
    PausesChanged,
    /// This process asks for a report of our activity.
    Watched(u64),
    Report(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LeaseNews {
    /// The entry is stored. If it `is_paced`, it is so large that its readers take turns.
    Filled {
        is_paced: bool,
    },
    /// The lease is now that of the waiter with the token `heir`. If that is 0, every waiter asks again.
    HandedOver {
        heir: u64,
        after_failure: bool,
    },
    /// Every waiting caller fetches for itself.
    Private,
    /// The result could not be stored, so every waiting process fetches for itself.
    Unstored,
    Failed(Failure),
    Overtaken(Overtaken),
    /// The lease with this token is alive, and a waiter need not ask again before `lapse` has passed.
    Renewed {
        token: u64,
        lapse: Duration,
        state: LeaseState,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LeaseState {
    /// Nobody else can have the key's lease now.
    Taken,
    /// The lease is void, and a new caller could start another fetch.
    Void,
    /// Its holder is queueing for a slot.
    Queueing,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub kind: FailureKind,
    /// The error's message, which names an exception's class and never its text.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    Slow,
    Quick,
    /// The error is the origin's answer, such as "not found".
    Final,
    /// The lease's holder got no slot in time.
    Overloaded,
}

/// A result that an invalidation has overtaken. Redis keeps it briefly, under its lease's token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Overtaken {
    pub token: u64,
    /// It answers the calls that began before this time on Redis's clock.
    pub until: u64,
    /// It was built from other entries, whose invalidations a waiter cannot trace. `until` is its fetch's start.
    pub has_parts: bool,
}

impl Message {
    /// Returns `None` for the echo of our own invalidation, and for anything malformed.
    pub(in crate::fleet) fn parse(bytes: &[u8], names: &Names, own_process: u64) -> Option<Self> {
        let (kind, rest) = str::from_utf8(bytes).ok()?.split_once(' ')?;
        match kind {
            "b" => return Some(Self::Beat(Time(rest.parse().ok()?))),
            "c" => return Some(Self::Echo(rest.parse().ok()?)),
            "z" => return Some(Self::PausesChanged),
            "w" => return rest.parse().ok().filter(|watcher| *watcher != own_process).map(Self::Watched),
            "a" => return Some(Self::Report(rest.to_owned())),
            "t" => return parse_update(rest).map(Self::Ledger),
            _ => {}
        }
        let mut words = rest.splitn(4, ' ');
        let (process, field): (u64, u64) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let (detail, key) = (words.next()?, names.key_in(words.next()?)?);
        match kind {
            "x" if process == own_process => None,
            "x" if field == 1 => Some(Self::Refreshed(key)),
            "x" => Some(Self::Invalidated(key)),
            _ => Some(Self::Lease { key, field, news: LeaseNews::parse(kind, detail)? }),
        }
    }
}

impl LeaseNews {
    fn parse(kind: &str, detail: &str) -> Option<Self> {
        let mut words = detail.splitn(if kind == "n" { 2 } else { 3 }, ',');
        let mut number = || words.next()?.parse::<u64>().ok();
        Some(match kind {
            "f" => Self::Filled { is_paced: number()? != 0 },
            "h" | "e" => Self::HandedOver { heir: number()?, after_failure: kind == "e" },
            "p" => Self::Private,
            "u" => Self::Unstored,
            "n" => {
                let kind = *FailureKind::ALL.get(usize::try_from(number()?).ok()?)?;
                Self::Failed(Failure { kind, cause: words.next()?.replace('+', " ") })
            }
            "o" => Self::Overtaken(Overtaken { token: number()?, until: number()?, has_parts: number()? != 0 }),
            "r" => {
                let (token, lapse) = (number()?, Duration::from_micros(number()?));
                let state = match words.next()? {
                    "q" => LeaseState::Queueing,
                    "v" => LeaseState::Void,
                    _ => LeaseState::Taken,
                };
                Self::Renewed { token, lapse, state }
            }
            _ => return None,
        })
    }
}

impl FailureKind {
    /// A message gives a kind by its index here.
    const ALL: [Self; 4] = [Self::Slow, Self::Quick, Self::Final, Self::Overloaded];
}

impl Failure {
    pub(in crate::fleet) fn detail(&self) -> String {
        let cause: String = self.cause.chars().take(LONGEST_CAUSE).collect();
        format!("{},{}", self.kind as u8, cause.replace(' ', "+"))
    }
}

impl Overtaken {
    pub(in crate::fleet) fn detail(&self) -> String {
        format!("{},{},{}", self.token, self.until, u8::from(self.has_parts))
    }
}

fn parse_update(text: &str) -> Option<Update> {
    let mut words = text.splitn(6, ' ');
    let mut number = || words.next()?.parse::<u64>().ok();
    // A mirror that has followed the bus has no use for the floor.
    let (epoch, since, count, _floor, cleared) = (number()?, number()?, number()?, number()?, number()?);
    let (soft, tags): (Vec<_>, Vec<_>) = words.next()?.split_whitespace().partition(|tag| *tag == SOFT);
    let record = |tag| Some((u64::from_str_radix(tag, 16).ok()?, count));
    let records = tags.into_iter().map(record).collect::<Option<_>>()?;
    Some(Update { epoch, since, count, cleared, records, is_soft: !soft.is_empty() })
}
