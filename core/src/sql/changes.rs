//! Gathers a transaction's writes into one invalidation.

use std::collections::{BTreeMap, BTreeSet};

use super::statement::{Access, MOST_ROWS, Parameter, Rows, Statement, bulk_tag, row_tag, table_tag};
use crate::limits;

/// The rows of watched tables that some statements may have changed.
#[derive(Debug, Default)]
pub struct Changes {
    /// Each table's keys, or `None` for all of its rows.
    tables: BTreeMap<String, Option<BTreeSet<String>>>,
}

impl Changes {
    /// Adds one run of a statement. `parameter` is as for [`Statement::read_tags`], and `new_keys` is
    /// what [`Statement::new_keys`] asked for, if the driver had it.
    pub fn add(
        &mut self,
        statement: &Statement,
        parameter: impl Fn(&Parameter) -> Option<String>,
        new_keys: Option<&[String]>,
    ) {
        for Access { table, rows } in &statement.writes {
            let keys = match rows {
                Rows::All => None,
                Rows::Keyed(operands) => table.keys_of(operands, &parameter),
                // MySQL takes a key of 0 to mean the next one.
                Rows::Given(operands) => {
                    table.keys_of(operands, &parameter).filter(|keys| keys.iter().all(|key| key != "0"))
                }
                Rows::New(_) => new_keys.and_then(|keys| keys.iter().map(|key| table.canonical(key)).collect()),
            };
            self.add_rows(table.name.clone(), keys);
        }
    }

    /// Adds all of another's writes.
    pub fn merge(&mut self, other: Self) {
        other.tables.into_iter().for_each(|(table, keys)| self.add_rows(table, keys));
    }

    /// Returns the tags to invalidate, as one list for each call of `invalidate_tags`.
    ///
    /// The tables with the most rows count as whole until the rest fits, so there is one list for up to 512 tables.
    pub fn tags(&self) -> Vec<Vec<String>> {
        let mut tables: Vec<_> = self.tables.iter().collect();
        tables.sort_by_key(|(_, keys)| keys.as_ref().map(BTreeSet::len));
        let mut room = limits::TAGS.saturating_sub(2 * tables.len());
        let mut tags = Vec::new();
        for (table, keys) in tables {
            tags.push(table_tag(table));
            match keys.as_ref().filter(|keys| keys.len() <= room) {
                Some(keys) => {
                    room -= keys.len();
                    tags.extend(keys.iter().map(|key| row_tag(table, key)));
                }
                None => tags.push(bulk_tag(table)),
            }
        }
        tags.chunks(limits::TAGS).map(<[String]>::to_vec).collect()
    }

    fn add_rows(&mut self, table: String, keys: Option<impl IntoIterator<Item = String>>) {
        let known = self.tables.entry(table).or_insert_with(|| Some(BTreeSet::new()));
        *known = known.take().zip(keys).and_then(|(mut so_far, keys)| {
            so_far.extend(keys);
            (so_far.len() <= MOST_ROWS).then_some(so_far)
        });
    }
}
