use crate::time::Time;
use crate::validity::Update;

/// What the scripts publish on the bus.
#[derive(Debug, PartialEq)]
pub(crate) enum Message {
    /// Another process changed or deleted the key.
    Invalidated(String),
    /// A fetch that somebody waits for has ended. `field` names its variant.
    Ended {
        key: String,
        field: u64,
        how: Ending,
    },
    Ledger(Update),
    /// Our own heartbeat, sent at this time, has come round.
    Beat(Time),
    /// Our own echo with this token has come round.
    Echo(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Filled,
    /// The lease is now that of the waiter with the token `heir`.
    HandedOver {
        heir: u64,
        after_failure: bool,
    },
    Private,
    Unstored,
}

impl Message {
    /// `None` for the echo of our own invalidation, and for anything malformed.
    pub(super) fn parse(bytes: &[u8], names: &super::Names, own_process: u64) -> Option<Self> {
        let (kind, rest) = std::str::from_utf8(bytes).ok()?.split_once(' ')?;
        if kind == "b" {
            return Some(Self::Beat(Time(rest.parse().ok()?)));
        }
        if kind == "c" {
            return Some(Self::Echo(rest.parse().ok()?));
        }
        let mut words = rest.splitn(if kind == "t" { 6 } else { 4 }, ' ');
        let mut number = || words.next()?.parse::<u64>().ok();
        if kind == "t" {
            let (epoch, since, count, floor, cleared) = (number()?, number()?, number()?, number()?, number()?);
            let record = |tag| Some((u64::from_str_radix(tag, 16).ok()?, count));
            let records = words.next()?.split_whitespace().map(record).collect::<Option<_>>()?;
            return Some(Self::Ledger(Update { epoch, since, count, floor, cleared, records }));
        }
        let (process, field, heir) = (number()?, number()?, number()?);
        let key = names.key_in(words.next()?)?;
        let how = match kind {
            "x" => return (process != own_process).then_some(Self::Invalidated(key)),
            "f" => Ending::Filled,
            "h" | "e" => Ending::HandedOver { heir, after_failure: kind == "e" },
            "p" => Ending::Private,
            "u" => Ending::Unstored,
            _ => return None,
        };
        Some(Self::Ended { key, field, how })
    }
}
