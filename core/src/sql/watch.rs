//! The watched tables of one database, with a memo of the statements that have been analysed.

use std::sync::{Arc, RwLock};

use foldhash::HashMap;

use super::analysis::{LONGEST_PARSED, analyse};
use super::schema::{ForeignKey, Schema, Table};
use super::statement::Statement;
use super::tokens::{Database, Placeholders};

/// The memo starts afresh past this size, which only statements with their values in their text reach.
const MEMO_BYTES: usize = 4 << 20;
/// About what a statement takes in the memo, apart from its text.
const ENTRY_BYTES: usize = 256;

/// Analyses the statements that are sent to one database.
pub struct Watch {
    schema: Schema,
    database: Database,
    placeholders: Placeholders,
    /// Nothing waits for this lock, since a forked child may have inherited it held.
    memo: RwLock<Memo>,
}

#[derive(Default)]
struct Memo {
    statements: HashMap<Box<str>, Arc<Statement>>,
    bytes: usize,
}

impl Watch {
    /// Watches `tables`. `foreign_keys` are all that the ORM knows, whether or not their tables are watched.
    pub fn new(
        tables: Vec<Table>,
        foreign_keys: Vec<ForeignKey>,
        database: Database,
        placeholders: Placeholders,
    ) -> Self {
        Self { schema: Schema::new(tables, foreign_keys), database, placeholders, memo: RwLock::default() }
    }

    /// Returns what the text reads and writes. What cannot be parsed counts for every watched table that it names.
    pub fn statement(&self, sql: &str) -> Arc<Statement> {
        if let Some(known) = self.memo.try_read().ok().and_then(|memo| memo.statements.get(sql).cloned()) {
            return known;
        }
        let statement = Arc::new(analyse(sql, &self.schema, self.database, self.placeholders));
        if sql.len() <= LONGEST_PARSED
            && let Ok(mut memo) = self.memo.try_write()
        {
            if memo.bytes > MEMO_BYTES {
                *memo = Memo::default();
            }
            memo.bytes += sql.len() + ENTRY_BYTES;
            memo.statements.insert(sql.into(), statement.clone());
        }
        statement
    }

    /// Returns the tags of a row that is used without a query. Without a `key`, they are for any row of the table.
    pub fn row_tags(&self, table: &str, key: Option<&str>) -> Vec<String> {
        let Some(table) = self.schema.watched(&table.to_lowercase()) else { return Vec::new() };
        table.read_tags(key.and_then(|key| table.canonical(key)).map(|key| vec![key]))
    }

    #[cfg(test)]
    pub(super) fn remembered(&self) -> usize {
        self.memo.read().unwrap().statements.len()
    }
}
