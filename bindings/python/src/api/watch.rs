//! Watched tables: the core's analysis of SQL, with Python's parameters.

use std::sync::{Arc, Mutex};

use herdgate::sql::{self, Database, ForeignKey, Key, KeyKind, NewKeys, Parameter, Placeholders, Table};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyInt, PyString, PyType};

use crate::call::fetch::{self, Fetch};
use crate::ffi::objects::{Object, lock};

/// Analyses the statements that are sent to one database.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Watch(sql::Watch);

#[pymethods]
impl Watch {
    /// `_database/watch.py` describes the tuples.
    #[new]
    fn new(
        tables: Vec<(String, String, String)>,
        foreign_keys: Vec<(String, String, bool, Vec<String>)>,
        database: &str,
        uses_percent: bool,
    ) -> Self {
        let tables = tables
            .into_iter()
            .map(|(name, column, kind)| Table { name, key: KeyKind::named(&kind).map(|kind| Key { column, kind }) });
        let foreign_keys = foreign_keys.into_iter().map(|(child, parent, acts_on_delete, acts_on_update_of)| {
            ForeignKey { child, parent, acts_on_delete, acts_on_update_of }
        });
        let placeholders = if uses_percent { Placeholders::Percent } else { Placeholders::Native };
        Self(sql::Watch::new(tables.collect(), foreign_keys.collect(), Database::named(database), placeholders))
    }

    /// Tags the current fetch with what a statement is about to read. Returns the statement if it writes.
    fn before(&self, sql: &Bound<'_, PyString>, parameters: &Object<'_>) -> PyResult<Option<Write>> {
        let statement = self.0.statement(&sql.to_string_lossy());
        if statement.reads()
            && let Some(fetch) = fetch::parent(sql.py())?
        {
            fetch.add_query(&statement, |placeholder| look_up(parameters, placeholder));
        }
        Ok(statement.writes().then_some(Write(statement)))
    }

    /// Tags a fetch with a row that it uses without a query. If `key` is `None`, that is any row of the table.
    fn add_row(&self, fetch: &Fetch, table: &str, key: &Object<'_>) {
        fetch.core.add_row(&self.0, table, key_text(key).as_deref());
    }
}

/// A statement that may change a watched table.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Write(Arc<sql::Statement>);

#[pymethods]
impl Write {
    /// The index of the returned column that holds an insert's new keys, if they are needed.
    #[getter]
    fn returned_key(&self) -> Option<usize> {
        match self.0.new_keys()? {
            NewKeys::Returned { position, .. } => Some(*position),
            NewKeys::LastRowId => None,
        }
    }

    /// Whether an insert's new key is needed, and is the cursor's `lastrowid`.
    #[getter]
    fn has_last_row_id(&self) -> bool {
        self.0.new_keys() == Some(&NewKeys::LastRowId)
    }
}

/// The rows that a transaction may have changed.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Changes(Mutex<sql::Changes>);

#[pymethods]
impl Changes {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// Adds a statement that has run once for each of `runs`, which are its parameters.
    fn add(&self, write: &Write, runs: Vec<Object<'_>>, new_keys: Option<Vec<Object<'_>>>) {
        let new_keys = new_keys.and_then(|keys| keys.iter().map(key_text).collect::<Option<Vec<_>>>());
        // Looking a parameter up can run Python code, which must not happen under the lock.
        let mut added = sql::Changes::default();
        for parameters in &runs {
            added.add(&write.0, |placeholder| look_up(parameters, placeholder), new_keys.as_deref());
        }
        lock(&self.0).merge(added);
    }

    /// Returns the tags to invalidate, as one list for each call.
    fn tags(&self) -> Vec<Vec<String>> {
        lock(&self.0).tags()
    }
}

fn look_up(parameters: &Object<'_>, placeholder: &Parameter) -> Option<String> {
    let value = match placeholder {
        Parameter::Position(position) => parameters.get_item(position),
        Parameter::Name(name) => parameters.get_item(name),
    };
    key_text(&value.ok()?)
}

/// Returns an integer, a string or a UUID as text.
fn key_text(value: &Object<'_>) -> Option<String> {
    static UUID: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = value.py();
    if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        value.extract::<i64>().ok().map(|number| number.to_string())
    } else if value.is_exact_instance_of::<PyString>() {
        value.extract().ok()
    } else if value.is_instance(UUID.import(py, "uuid", "UUID").ok()?).ok()? {
        value.getattr(intern!(py, "hex")).ok()?.extract().ok()
    } else {
        None
    }
}
