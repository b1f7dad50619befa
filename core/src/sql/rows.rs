//! Finds the primary keys to which a condition or an insert is certainly confined.

use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Ident, InTarget, Insert, ObjectName, SelectItem, SetExpr, UnaryOperator,
    Value,
};

use super::schema::{Key, KeyKind};
use super::statement::{MOST_ROWS, NewKeys, Operand, Rows};
use super::tokens::{Database, Tokens};

/// A table's primary key, as one statement can refer to it.
pub(super) struct KeyColumn<'a> {
    pub key: &'a Key,
    /// The table's alias, or else its name.
    pub qualifier: &'a Ident,
    /// Whether the table is the only one in scope, so that its columns need no qualifier.
    pub is_alone: bool,
    pub tokens: &'a Tokens,
}

impl KeyColumn<'_> {
    /// Returns keys of which a row must have one for the condition to be true.
    pub fn confined_by(&self, condition: &Expr) -> Option<Vec<Operand>> {
        let operands = match condition {
            Expr::Nested(inner) => self.confined_by(inner)?,
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                self.confined_by(left).or_else(|| self.confined_by(right))?
            }
            Expr::BinaryOp { left, op: BinaryOperator::Or, right } => {
                self.confined_by(left)?.into_iter().chain(self.confined_by(right)?).collect()
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if self.is(left) => vec![self.operand(right)?],
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if self.is(right) => vec![self.operand(left)?],
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } if self.is(expr) => {
                list.iter().map(|item| self.operand(item)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        (operands.len() <= MOST_ROWS).then_some(operands)
    }

    /// Returns the rows that an insert adds.
    pub fn inserted_by(&self, insert: &Insert, database: Database) -> Rows {
        let position = insert.columns.iter().position(|column| last_part(column).is_some_and(|name| self.may_be(name)));
        let rows = insert.source.as_ref().and_then(|source| match &*source.body {
            SetExpr::Values(values) => Some(&values.rows),
            _ => None,
        });
        let given = rows.zip(position).and_then(|(rows, position)| {
            rows.iter().map(|row| self.operand(row.get(position)?)).collect::<Option<Vec<_>>>()
        });
        if let Some(operands) = given {
            return Rows::Given(operands);
        }
        if let Some(returned) = self.returned_by(insert) {
            return Rows::New(returned);
        }
        let is_one_generated_key = match (rows.map(Vec::as_slice), position) {
            (Some([row]), Some(position)) => row.get(position).is_some_and(is_left_to_database),
            (Some([_]), None) => {
                !insert.columns.is_empty() && !insert.columns.iter().filter_map(last_part).any(is_row_id)
            }
            _ => false,
        };
        match is_one_generated_key && self.key.kind == KeyKind::Serial && database != Database::PostgreSql {
            true => Rows::New(NewKeys::LastRowId),
            false => Rows::All,
        }
    }

    /// Whether an assignment to this column may change the key.
    pub fn may_be_changed_by(&self, column: &Ident) -> bool {
        self.may_be(column) || is_row_id(column)
    }

    fn returned_by(&self, insert: &Insert) -> Option<NewKeys> {
        // A wildcard hides the positions of the columns after it.
        let mut columns = insert
            .returning
            .iter()
            .flatten()
            .map_while(|item| match item {
                SelectItem::UnnamedExpr(expr) => Some((expr, &self.key.column)),
                SelectItem::ExprWithAlias { expr, alias } => Some((expr, &alias.value)),
                _ => None,
            })
            .enumerate();
        let (position, (_, name)) = columns.find(|(_, (expr, _))| self.is(expr))?;
        Some(NewKeys::Returned { position, name: name.clone() })
    }

    fn may_be(&self, column: &Ident) -> bool {
        column.value.to_lowercase() == self.key.column.to_lowercase()
    }

    fn is(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Nested(inner) => self.is(inner),
            Expr::Identifier(column) => self.is_alone && spells(column, &self.key.column),
            Expr::CompoundIdentifier(parts) => matches!(&parts[..], [.., table, column]
                if spells(table, &self.qualifier.value) && spells(column, &self.key.column)),
            _ => false,
        }
    }

    fn operand(&self, expr: &Expr) -> Option<Operand> {
        use DataType::{BigInt, Int, Int2, Int4, Int8, Integer, SmallInt, Uuid};
        match expr {
            Expr::Nested(inner) => self.operand(inner),
            Expr::Cast {
                kind: CastKind::DoubleColon,
                data_type: SmallInt(_) | Int(_) | Integer(_) | BigInt(_) | Int2(_) | Int4(_) | Int8(_) | Uuid,
                expr,
                ..
            } => self.operand(expr),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match self.operand(expr)? {
                Operand::Literal(digits) if self.key.kind != KeyKind::Uuid => {
                    Some(Operand::Literal(format!("-{digits}")))
                }
                _ => None,
            },
            Expr::Value(value) => match &value.value {
                Value::Number(text, _) | Value::SingleQuotedString(text) => Some(Operand::Literal(text.clone())),
                Value::Placeholder(placeholder) => self.tokens.parameter(placeholder).map(Operand::Parameter),
                _ => None,
            },
            _ => None,
        }
    }
}

/// Returns a table's or a column's own name, without what qualifies it.
pub(super) fn last_part(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

fn spells(identifier: &Ident, name: &str) -> bool {
    identifier.value == name || (identifier.quote_style.is_none() && identifier.value.eq_ignore_ascii_case(name))
}

/// SQLite and MySQL have these other names for an integer key.
fn is_row_id(column: &Ident) -> bool {
    ["rowid", "_rowid_", "_rowid", "oid"].iter().any(|name| column.value.eq_ignore_ascii_case(name))
}

fn is_left_to_database(value: &Expr) -> bool {
    match value {
        Expr::Identifier(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"),
        Expr::Value(value) => value.value == Value::Null,
        _ => false,
    }
}
