use std::fmt::Display;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::store::slot_of;

pub(super) type Name = SmallVec<[u8; 64]>;

/// What a cache's keys and channels are called in Redis.
///
/// Braces are escaped, or they would put many keys in one slot of a cluster. Colons are escaped in
/// the namespace, or `a` with key `b:c` would be `a:b` with key `c`.
pub(super) struct Names {
    pub ledger: Bytes,
    pub pauses: Bytes,
    pub channel: String,
    prefix: String,
}

impl Names {
    /// Channels ignore the database number, so theirs holds it.
    pub fn new(namespace: &str, database: i64) -> Self {
        let ledger = format!("herdgate:{}", escaped(namespace).replace(':', "%3A"));
        Self {
            pauses: format!("{ledger}:%paused:").into(),
            channel: format!("{ledger}:{database}"),
            prefix: format!("{ledger}:"),
            ledger: ledger.into(),
        }
    }

    pub fn of(&self, key: &str) -> Name {
        let mut name = Name::from_slice(self.prefix.as_bytes());
        match key.bytes().any(|byte| matches!(byte, b'%' | b'{')) {
            true => name.extend_from_slice(escaped(key).as_bytes()),
            false => name.extend_from_slice(key.as_bytes()),
        }
        name
    }

    /// Names something of herdgate's own. No key has such a name, since a key's own `%` is escaped.
    pub fn of_own(&self, kind: &str, name: impl Display) -> Name {
        Name::from_slice(format!("{}%{kind}:{}", self.prefix, escaped(&name.to_string())).as_bytes())
    }

    pub fn of_list(&self, list: u64) -> Name {
        self.of_own("parts", format_args!("{list:016x}"))
    }

    /// Returns the first name of this kind that a cluster keeps in one of the slots.
    pub fn in_slots(&self, kind: &str, is_wanted: impl Fn(u16) -> bool) -> Name {
        let mut names = (0_u64..).map(|number| self.of_own(kind, number));
        names.find(|name| is_wanted(slot_of(name))).expect("every slot has names")
    }

    /// Returns the `SCAN` pattern that matches the names of all keys.
    pub fn pattern(&self) -> String {
        let quoted = self.prefix.chars().flat_map(|letter| ['\\', letter]);
        quoted.chain(['*']).collect()
    }

    pub fn key_in(&self, name: &str) -> Option<String> {
        Some(name.strip_prefix(&self.prefix)?.replace("%7B", "{").replace("%25", "%"))
    }
}

fn escaped(text: &str) -> String {
    text.replace('%', "%25").replace('{', "%7B")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_back_from_their_names_and_have_no_hash_tag() {
        let names = Names::new("{shop}", 0);
        for key in ["", "plain", "{user}:1", "%7B", "%257B{", "a b\r\nc", "é{"] {
            let name = names.of(key);
            assert!(!name.contains(&b'{'));
            assert_eq!(names.key_in(std::str::from_utf8(&name).unwrap()).unwrap(), key);
        }
    }

    #[test]
    fn namespaces_never_overlap() {
        assert_ne!(Names::new("a", 0).of("b:c"), Names::new("a:b", 0).of("c"));
        assert_ne!(Names::new("a", 0).of("b")[..], Names::new("a:b", 0).ledger[..]);
    }
}
