//! What an ORM's metadata says of its tables: their keys, and the database's own cascades between them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

/// A table that is watched.
#[derive(Clone, Debug)]
pub struct Table {
    /// The name, without a schema or quotes. Tables whose names differ only in case or schema share their tags.
    pub name: String,
    /// The primary key, if that is one column of integers or UUIDs.
    pub key: Option<Key>,
}

/// A table's primary key.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    /// The column's name, without quotes.
    pub column: String,
    /// What the column holds.
    pub kind: KeyKind,
}

/// The types of key whose equality does not depend on a collation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyKind {
    /// Integers that the database counts up, and reports as the last row id.
    Serial,
    /// Other integers.
    Integer,
    /// UUIDs, in a type of their own or as text.
    Uuid,
}

impl KeyKind {
    /// Finds a kind by its name in lower case.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "serial" => Some(Self::Serial),
            "integer" => Some(Self::Integer),
            "uuid" => Some(Self::Uuid),
            _ => None,
        }
    }

    /// Returns the one spelling of a key, or `None` if databases may disagree on what the text means.
    pub(super) fn canonical(self, text: &str) -> Option<String> {
        if self != Self::Uuid {
            return text.parse::<i64>().ok().map(|number| number.to_string());
        }
        let digits = text.replace('-', "").to_ascii_lowercase();
        (digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(digits)
    }
}

/// A foreign key. Neither of its tables need be watched, since a cascade can pass through one that is not.
#[derive(Clone, Debug)]
pub struct ForeignKey {
    /// The table that has the foreign key.
    pub child: String,
    /// The table that it refers to.
    pub parent: String,
    /// Whether the database deletes or changes the child's rows when the parent's are deleted.
    pub acts_on_delete: bool,
    /// The parent's columns whose update makes the database change the child's rows.
    pub acts_on_update_of: Vec<String>,
}

/// How a statement changes a table, which decides the cascades that follow.
pub(super) enum Change {
    Insert,
    /// It assigns to these columns, which are in lower case.
    Update(Vec<String>),
    /// It deletes rows, and updates none.
    Delete,
    Unknown,
    /// It has the word `CASCADE`, with which `TRUNCATE` and `DROP` follow every foreign key.
    Cascade,
}

/// The tables and foreign keys, with every table's name in lower case.
pub(super) struct Schema {
    watched: HashMap<String, Arc<Table>>,
    by_parent: HashMap<String, Vec<ForeignKey>>,
    /// The names of the watched tables and the parents, each under its longest word.
    by_word: HashMap<String, BTreeSet<String>>,
}

impl Schema {
    pub fn new(tables: Vec<Table>, foreign_keys: Vec<ForeignKey>) -> Self {
        let mut watched = HashMap::<String, Arc<Table>>::default();
        for Table { name, key } in tables {
            let name = name.to_lowercase();
            // A statement may mean either of two tables with one name.
            let key = key.filter(|key| watched.get(&name).is_none_or(|other| other.key.as_ref() == Some(key)));
            watched.insert(name.clone(), Arc::new(Table { name, key }));
        }
        let mut by_parent = HashMap::<String, Vec<ForeignKey>>::default();
        for mut foreign_key in foreign_keys {
            foreign_key.child = foreign_key.child.to_lowercase();
            foreign_key.acts_on_update_of.iter_mut().for_each(|column| *column = column.to_lowercase());
            by_parent.entry(foreign_key.parent.to_lowercase()).or_default().push(foreign_key);
        }
        let mut by_word = HashMap::<String, BTreeSet<String>>::default();
        for name in watched.keys().chain(by_parent.keys()) {
            let longest = words(name).max_by_key(|word| word.len()).unwrap_or_default();
            by_word.entry(longest.into()).or_default().insert(name.clone());
        }
        Self { watched, by_parent, by_word }
    }

    pub fn watched(&self, name: &str) -> Option<&Arc<Table>> {
        self.watched.get(name)
    }

    /// Returns the tables that any part of the text may name.
    pub fn named_in(&self, text: &str) -> BTreeSet<&str> {
        let text = text.to_lowercase();
        words(&text).filter_map(|word| self.by_word.get(word)).flatten().map(String::as_str).collect()
    }

    /// Returns the tables that the database itself may change after a change to `parent`.
    pub fn cascades(&self, parent: &str, change: &Change) -> BTreeSet<&str> {
        let mut reached = BTreeSet::new();
        let mut next: Vec<_> = self.children(parent, change).collect();
        let onward = if matches!(change, Change::Cascade) { change } else { &Change::Unknown };
        while let Some(child) = next.pop() {
            if reached.insert(child) {
                next.extend(self.children(child, onward));
            }
        }
        reached
    }

    fn children<'a>(&'a self, parent: &str, change: &Change) -> impl Iterator<Item = &'a str> {
        let acts = move |key: &&ForeignKey| match change {
            Change::Insert => false,
            Change::Update(columns) => key.acts_on_update_of.iter().any(|column| columns.contains(column)),
            Change::Delete => key.acts_on_delete,
            Change::Unknown => key.acts_on_delete || !key.acts_on_update_of.is_empty(),
            Change::Cascade => true,
        };
        self.by_parent.get(parent).into_iter().flatten().filter(acts).map(|key| key.child.as_str())
    }
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c != '_' && !c.is_alphanumeric())
}
