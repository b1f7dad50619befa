//! Watched tables: the core's analysis of SQL, with JavaScript's parameters. `lib/typeorm/sql.ts` declares these.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use herdgate::sql::{self, Database, Key, KeyKind, NewKeys, Parameter, Placeholders};
use napi::bindgen_prelude::{Array, BigInt, Either3};
use napi_derive::napi;

use crate::bridge::Bridge;
use crate::calls::Calls;

/// A watched table. Its key counts only if `kind` is `serial`, `integer` or `uuid`.
#[napi(object)]
pub struct Table {
    /// The table's name.
    pub name: String,
    /// The primary key's column.
    pub key: String,
    /// What that column holds.
    pub kind: String,
}

/// The fields of [`sql::ForeignKey`].
#[napi(object)]
#[allow(missing_docs)]
pub struct ForeignKey {
    pub child: String,
    pub parent: String,
    pub acts_on_delete: bool,
    pub acts_on_update_of: Vec<String>,
}

/// Analyses the statements that are sent to one database.
#[napi]
pub struct Watch {
    core: sql::Watch,
    calls: Rc<RefCell<Calls>>,
}

#[napi]
impl Watch {
    /// `database` is the `type` of a data source.
    #[napi(constructor, catch_unwind)]
    pub fn new(bridge: &Bridge, tables: Vec<Table>, foreign_keys: Vec<ForeignKey>, database: String) -> Self {
        let tables = tables.into_iter().map(|Table { name, key: column, kind }| sql::Table {
            name,
            key: KeyKind::named(&kind).map(|kind| Key { column, kind }),
        });
        let foreign_keys = foreign_keys.into_iter().map(|key| {
            let ForeignKey { child, parent, acts_on_delete, acts_on_update_of } = key;
            sql::ForeignKey { child, parent, acts_on_delete, acts_on_update_of }
        });
        let (database, placeholders) = (Database::named(&database), Placeholders::Native);
        let core = sql::Watch::new(tables.collect(), foreign_keys.collect(), database, placeholders);
        Self { core, calls: bridge.calls.clone() }
    }

    /// Returns `None` if the text neither reads nor writes a watched table.
    #[napi(catch_unwind)]
    pub fn statement(&self, sql: String) -> Option<Statement> {
        let statement = self.core.statement(&sql);
        (statement.reads() || statement.writes()).then(|| Statement { statement, calls: self.calls.clone() })
    }
}

/// What one text does to the watched tables.
#[napi]
pub struct Statement {
    statement: Arc<sql::Statement>,
    calls: Rc<RefCell<Calls>>,
}

#[napi]
impl Statement {
    /// Tags a permit's fetch with what the statement is about to read.
    #[napi(catch_unwind)]
    pub fn read(&self, permit: u32, parameters: Array) {
        let fetch = self.calls.borrow().fetch(permit).cloned();
        if let Some(fetch) = fetch {
            fetch.add_query(&self.statement, |placeholder| look_up(&parameters, placeholder));
        }
    }

    /// Whether it may change a watched table.
    #[napi(getter)]
    pub fn writes(&self) -> bool {
        self.statement.writes()
    }

    /// The name of the returned column that holds an insert's new keys, if they are needed.
    #[napi(getter)]
    pub fn returned_key(&self) -> Option<String> {
        match self.statement.new_keys()? {
            NewKeys::Returned { name, .. } => Some(name.clone()),
            NewKeys::LastRowId => None,
        }
    }

    /// Whether an insert's new key is needed, and is the driver's last row id.
    #[napi(getter)]
    pub fn has_last_row_id(&self) -> bool {
        self.statement.new_keys() == Some(&NewKeys::LastRowId)
    }
}

/// The rows that a transaction may have changed.
#[napi]
#[derive(Default)]
pub struct Changes {
    core: sql::Changes,
}

#[napi]
impl Changes {
    /// Starts with none.
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a statement that has run.
    #[napi(catch_unwind)]
    pub fn add(&mut self, write: &Statement, parameters: Array, new_keys: Option<Array>) {
        let new_keys: Option<Vec<_>> =
            new_keys.and_then(|keys| (0..keys.len()).map(|index| key_text(&keys, index)).collect());
        self.core.add(&write.statement, |placeholder| look_up(&parameters, placeholder), new_keys.as_deref());
    }

    /// Returns the tags to invalidate, as one list for each call.
    #[napi(catch_unwind)]
    pub fn tags(&self) -> Vec<Vec<String>> {
        self.core.tags()
    }
}

fn look_up(parameters: &Array, placeholder: &Parameter) -> Option<String> {
    let Parameter::Position(position) = placeholder else { return None };
    key_text(parameters, u32::try_from(*position).ok()?)
}

/// Returns an integer or a string as text.
fn key_text(values: &Array, index: u32) -> Option<String> {
    const LARGEST_EXACT: f64 = ((1_u64 << 53) - 1) as f64;
    match values.get::<Either3<f64, String, BigInt>>(index).ok()?? {
        Either3::A(number) => (number.abs() <= LARGEST_EXACT).then(|| number.to_string()),
        Either3::B(text) => Some(text),
        Either3::C(big) => Some(big.get_i64()).filter(|(_, is_exact)| *is_exact).map(|(number, _)| number.to_string()),
    }
}
