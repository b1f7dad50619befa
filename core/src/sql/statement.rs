//! The result of analysing one statement's text, which its parameters then turn into tags.

use std::sync::Arc;

use super::schema::Table;

/// A statement or a transaction that reaches more of a table's rows than this counts for the whole table.
pub(crate) const MOST_ROWS: usize = 256;

/// What a statement's text reads and writes of the watched tables.
#[derive(Debug, Default)]
pub struct Statement {
    pub(super) reads: Vec<Access>,
    pub(super) writes: Vec<Access>,
}

/// A placeholder in a statement.
#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    /// An index into a list of parameters, from 0.
    Position(usize),
    /// A key of a mapping of parameters.
    Name(String),
}

/// Where a driver reports the keys that the database chose for an insert.
#[derive(Clone, Debug, PartialEq)]
pub enum NewKeys {
    /// They are a column of the rows that the statement returns.
    Returned {
        /// The column's index, from 0.
        position: usize,
        /// The column's name.
        name: String,
    },
    /// The only one is the last row id.
    LastRowId,
}

#[derive(Debug)]
pub(super) struct Access {
    pub table: Arc<Table>,
    pub rows: Rows,
}

#[derive(Debug)]
pub(super) enum Rows {
    All,
    Keyed(Vec<Operand>),
    /// An insert gives these keys.
    Given(Vec<Operand>),
    New(NewKeys),
}

#[derive(Debug)]
pub(super) enum Operand {
    Literal(String),
    Parameter(Parameter),
}

impl Statement {
    /// Whether it may read a watched table.
    pub fn reads(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Whether it may change a watched table.
    pub fn writes(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Says where to find the keys that [`Changes::add`](super::Changes::add) needs, if it needs any.
    pub fn new_keys(&self) -> Option<&NewKeys> {
        self.writes.iter().find_map(|access| match &access.rows {
            Rows::New(source) => Some(source),
            _ => None,
        })
    }

    /// Returns the tags that a result of this statement carries, of which at most `most_rows` are for rows.
    ///
    /// `parameter` gives an integer, a UUID or a string as text, and `None` for any other value.
    pub fn read_tags(&self, parameter: impl Fn(&Parameter) -> Option<String>, mut most_rows: usize) -> Vec<String> {
        let mut tags = Vec::new();
        for Access { table, rows } in &self.reads {
            let keys = match rows {
                Rows::Keyed(operands) if operands.len() <= most_rows => table.keys_of(operands, &parameter),
                _ => None,
            };
            most_rows -= keys.as_ref().map_or(0, Vec::len);
            tags.extend(table.read_tags(keys));
        }
        tags
    }
}

impl Table {
    /// Returns `None` unless every operand is certainly a key.
    pub(super) fn keys_of(
        &self,
        operands: &[Operand],
        parameter: impl Fn(&Parameter) -> Option<String>,
    ) -> Option<Vec<String>> {
        let key_of = |operand: &Operand| match operand {
            Operand::Literal(text) => self.canonical(text),
            Operand::Parameter(placeholder) => self.canonical(&parameter(placeholder)?),
        };
        operands.iter().map(key_of).collect()
    }

    pub(super) fn canonical(&self, key: &str) -> Option<String> {
        self.key.as_ref()?.kind.canonical(key)
    }

    /// Returns the tags for a read of some rows, or of any.
    pub(super) fn read_tags(&self, keys: Option<Vec<String>>) -> Vec<String> {
        match keys {
            Some(keys) => keys.iter().map(|key| row_tag(&self.name, key)).chain([bulk_tag(&self.name)]).collect(),
            None => vec![table_tag(&self.name)],
        }
    }
}

pub(super) fn table_tag(table: &str) -> String {
    format!("table:{table}")
}

pub(super) fn bulk_tag(table: &str) -> String {
    format!("bulk:{table}")
}

pub(super) fn row_tag(table: &str, key: &str) -> String {
    format!("row:{table}:{key}")
}
