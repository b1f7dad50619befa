//! Works out what a statement reads and writes.
//!
//! Every table that the text names counts as a whole, and the syntax tree only ever narrows that. So a
//! construct that this file does not know, such as a subquery in an odd place, cannot hide a table.

use std::collections::BTreeSet;
use std::thread;

use sqlparser::ast::{
    self, Assignment, AssignmentTarget, Delete, Expr, FromTable, Ident, Insert, JoinOperator, OnConflict,
    OnConflictAction, OnInsert, Query, Select, SetExpr, SqliteOnConflict, TableAlias, TableFactor, TableObject,
    TableWithJoins, Update,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};

use super::effect::{Effect, effect};
use super::rows::{KeyColumn, last_part};
use super::schema::{Change, Schema, words};
use super::statement::{Access, Rows, Statement};
use super::tokens::{Database, Placeholders, Tokens};

/// A longer text is not parsed.
pub(super) const LONGEST_PARSED: usize = 64 << 10;
/// The parser backtracks, so its time can double with each level of some constructs.
const DEEPEST_PARSED: usize = 16;
/// A chain of operators makes a tree that is as deep as the text is long. Only the pages in use take memory.
const STACK_BYTES: usize = 32 << 20;

pub(super) fn analyse(sql: &str, schema: &Schema, database: Database, placeholders: Placeholders) -> Statement {
    let named = schema.named_in(sql);
    if named.is_empty() {
        return Statement::default();
    }
    let parse = || {
        let tokens = Tokens::new(sql, database, placeholders)?;
        Analysis { schema, database, tokens: &tokens, statement: Statement::default(), explained: BTreeSet::new() }
            .run()
    };
    // The caller's stack may be small or nearly full. On a thread of its own, the parser may also panic.
    let parsed = (sql.len() <= LONGEST_PARSED && database != Database::Other).then(|| {
        thread::scope(|scope| {
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse).ok()?.join().ok()?
        })
    });
    parsed.flatten().unwrap_or_else(|| by_names(sql, &named, schema))
}

/// Counts a statement that is not understood for the whole of each table that it names.
fn by_names(sql: &str, named: &BTreeSet<&str>, schema: &Schema) -> Statement {
    let reads = whole(named.iter().copied(), schema);
    if effect(sql) != Effect::Write {
        return Statement { reads, writes: Vec::new() };
    }
    let has_cascade = words(sql).any(|word| word.eq_ignore_ascii_case("cascade"));
    let change = if has_cascade { Change::Cascade } else { Change::Unknown };
    let mut written = named.clone();
    written.extend(named.iter().flat_map(|name| schema.cascades(name, &change)));
    Statement { reads, writes: whole(written, schema) }
}

fn whole<'a>(names: impl IntoIterator<Item = &'a str>, schema: &Schema) -> Vec<Access> {
    let tables = names.into_iter().filter_map(|name| schema.watched(name));
    tables.map(|table| Access { table: table.clone(), rows: Rows::All }).collect()
}

struct Analysis<'a> {
    schema: &'a Schema,
    database: Database,
    tokens: &'a Tokens,
    statement: Statement,
    /// The places where the text names a table, and the tree has shown what that means.
    explained: BTreeSet<Span>,
}

/// A table in a `FROM` clause, or the target of a write.
struct Relation<'a> {
    name: &'a Ident,
    alias: Option<&'a Ident>,
}

impl<'a> Analysis<'a> {
    /// Returns `None` for a statement that may write, and is not understood.
    fn run(mut self) -> Option<Statement> {
        let parser = Parser::new(self.database.dialect()?).with_recursion_limit(DEEPEST_PARSED);
        let parsed = parser.with_tokens_with_locations(self.tokens.list.clone()).parse_statements();
        match parsed.as_deref() {
            Ok([ast::Statement::Query(query)]) if self.tokens.is_query() => self.query(query),
            _ if self.tokens.is_query() => {}
            _ if self.tokens.changes() != 1 => return None,
            Ok([ast::Statement::Insert(insert)]) => self.insert(insert)?,
            Ok([ast::Statement::Update(update)]) => self.update(update)?,
            Ok([ast::Statement::Delete(delete)]) => self.delete(delete)?,
            _ => return None,
        }
        let unexplained = self.tokens.possible_tables().filter(|token| !self.explained.contains(&token.span));
        let named: BTreeSet<_> = unexplained
            .flat_map(|token| match &token.token {
                Token::Word(word) => self.schema.named_in(&word.value),
                other => self.schema.named_in(&other.to_string()),
            })
            .collect();
        self.statement.reads.retain(|access| !named.contains(access.table.name.as_str()));
        self.statement.reads.extend(whole(named, self.schema));
        Some(self.statement)
    }

    fn query(&mut self, query: &Query) {
        if let SetExpr::Select(select) = &*query.body {
            self.select(select);
        }
    }

    fn select(&mut self, select: &Select) {
        let Some(factors) = plainly_joined(&select.from).filter(|_| select.connect_by.is_empty()) else { return };
        let mut relations = Vec::new();
        let mut qualifiers = Vec::new();
        for factor in &factors {
            if let TableFactor::Derived { lateral: false, subquery, alias, .. } = factor {
                self.query(subquery);
                qualifiers.extend(alias.as_ref().map(|alias| alias.name.value.to_lowercase()));
            } else {
                let Some(relation) = Relation::of(factor) else { return };
                qualifiers.push(relation.qualifier().value.to_lowercase());
                relations.push(relation);
            }
        }
        // Tables from two schemas can have one name, and then a qualifier's last part does not tell them apart.
        if qualifiers.iter().collect::<BTreeSet<_>>().len() < qualifiers.len() {
            return;
        }
        for relation in relations {
            let rows = self.rows_where(&relation, select.selection.as_ref(), factors.len() == 1);
            self.explain(&relation);
            self.read(&relation, rows);
        }
    }

    fn insert(&mut self, insert: &Insert) -> Option<()> {
        let TableObject::TableName(name) = &insert.table else { return None };
        let target = Relation { name: last_part(name)?, alias: None };
        let only_adds = !insert.replace_into
            && insert.or != Some(SqliteOnConflict::Replace)
            && matches!(
                insert.on,
                None | Some(OnInsert::OnConflict(OnConflict { action: OnConflictAction::DoNothing, .. }))
            );
        if only_adds {
            let rows = self.key_column(&target, true).map_or(Rows::All, |key| key.inserted_by(insert, self.database));
            self.write(&target, rows, &Change::Insert, false);
        } else {
            self.write(&target, Rows::All, &Change::Unknown, insert.returning.is_some());
        }
        Some(())
    }

    fn update(&mut self, update: &Update) -> Option<()> {
        let target = Relation::alone(&update.table).filter(|_| update.or != Some(SqliteOnConflict::Replace))?;
        let columns = assigned_columns(&update.assignments)?;
        let key = self.key_column(&target, true);
        if key.is_some_and(|key| columns.iter().any(|column| key.may_be_changed_by(column))) {
            self.write(&target, Rows::All, &Change::Unknown, update.returning.is_some());
            return Some(());
        }
        let rows = self.rows_where(&target, update.selection.as_ref().filter(|_| update.from.is_none()), true);
        let change = Change::Update(columns.iter().map(|column| column.value.to_lowercase()).collect());
        self.write(&target, rows, &change, update.returning.is_some());
        Some(())
    }

    fn delete(&mut self, delete: &Delete) -> Option<()> {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        // In MySQL's form with `USING`, the target can be an alias.
        let is_plain = delete.tables.is_empty() && (delete.using.is_none() || self.database == Database::PostgreSql);
        let [only] = &from[..] else { return None };
        let target = Relation::alone(only).filter(|_| is_plain)?;
        let rows = self.rows_where(&target, delete.selection.as_ref().filter(|_| delete.using.is_none()), true);
        self.write(&target, rows, &Change::Delete, delete.returning.is_some());
        Some(())
    }

    fn rows_where(&self, relation: &Relation, condition: Option<&Expr>, is_alone: bool) -> Rows {
        let key = self.key_column(relation, is_alone);
        key.zip(condition).and_then(|(key, condition)| key.confined_by(condition)).map_or(Rows::All, Rows::Keyed)
    }

    fn key_column<'b>(&'b self, relation: &Relation<'b>, is_alone: bool) -> Option<KeyColumn<'b>> {
        let key = self.schema.watched(&relation.table())?.key.as_ref()?;
        Some(KeyColumn { key, qualifier: relation.qualifier(), is_alone, tokens: self.tokens })
    }

    fn read(&mut self, relation: &Relation, rows: Rows) {
        let table = self.schema.watched(&relation.table());
        self.statement.reads.extend(table.map(|table| Access { table: table.clone(), rows }));
    }

    fn write(&mut self, target: &Relation, rows: Rows, change: &Change, returns_old_rows: bool) {
        self.explain(target);
        if returns_old_rows {
            self.read(target, Rows::All);
        }
        let (name, writes) = (target.table(), &mut self.statement.writes);
        writes.extend(self.schema.watched(&name).map(|table| Access { table: table.clone(), rows }));
        writes.extend(whole(self.schema.cascades(&name, change), self.schema));
    }

    fn explain(&mut self, relation: &Relation) {
        self.explained.extend([Some(relation.name), relation.alias].into_iter().flatten().map(|name| name.span));
    }
}

impl<'a> Relation<'a> {
    /// Returns `None` for anything but a table under its own columns' names.
    fn of(factor: &'a TableFactor) -> Option<Self> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let name =
            last_part(name).filter(|name| name.quote_style.is_some() || !name.value.eq_ignore_ascii_case("only"))?;
        match alias {
            None => Some(Self { name, alias: None }),
            Some(TableAlias { name: alias, columns, .. }) => {
                columns.is_empty().then_some(Self { name, alias: Some(alias) })
            }
        }
    }

    fn alone(table: &'a TableWithJoins) -> Option<Self> {
        Self::of(&table.relation).filter(|_| table.joins.is_empty())
    }

    fn table(&self) -> String {
        self.name.value.to_lowercase()
    }

    fn qualifier(&self) -> &'a Ident {
        self.alias.unwrap_or(self.name)
    }
}

/// Returns the parts of a `FROM` clause, if each joined row depends on only one row of each.
fn plainly_joined(from: &[TableWithJoins]) -> Option<Vec<&TableFactor>> {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    let mut factors = Vec::new();
    for table in from {
        factors.push(&table.relation);
        for join in &table.joins {
            let (Join(_) | Inner(_) | Left(_) | LeftOuter(_) | Right(_) | RightOuter(_) | FullOuter(_) | CrossJoin(_)) =
                join.join_operator
            else {
                return None;
            };
            factors.push(&join.relation);
        }
    }
    Some(factors)
}

fn assigned_columns(assignments: &[Assignment]) -> Option<Vec<&Ident>> {
    let names = assignments.iter().flat_map(|assignment| match &assignment.target {
        AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
        AssignmentTarget::Tuple(names) => names,
    });
    names.map(last_part).collect()
}
