//! Splits a statement into tokens, with every driver's placeholders in one form.

use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::statement::Parameter;

/// Whose SQL a connection speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    /// PostgreSQL.
    PostgreSql,
    /// MySQL or MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
    /// Any other. Its statements count for every table that they name.
    Other,
}

impl Database {
    /// Finds a database by the name that Django, SQLAlchemy or TypeORM has for it.
    pub fn named(name: &str) -> Self {
        match name {
            "postgresql" | "postgres" => Self::PostgreSql,
            "mysql" | "mariadb" => Self::MySql,
            "sqlite" | "better-sqlite3" | "sqljs" => Self::Sqlite,
            _ => Self::Other,
        }
    }

    pub(super) fn dialect(self) -> Option<&'static dyn Dialect> {
        match self {
            Self::PostgreSql => Some(&PostgreSqlDialect {}),
            Self::MySql => Some(&MySqlDialect {}),
            Self::Sqlite => Some(&SQLiteDialect {}),
            Self::Other => None,
        }
    }
}

/// How a driver marks a statement's parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placeholders {
    /// As its database does: `$1`, `?` or `:name`.
    Native,
    /// As Python's `%` does: `%s` or `%(name)s`, even inside strings and comments.
    Percent,
}

/// A statement's tokens, without spaces and comments.
pub(super) struct Tokens {
    pub list: Vec<TokenWithSpan>,
    /// What `$1` or `?1` and onwards stand for, if the driver has them under other names.
    renamed: Option<Vec<Parameter>>,
    database: Database,
}

impl Tokens {
    /// Returns `None` for a text that the database may read in another way.
    pub fn new(sql: &str, database: Database, placeholders: Placeholders) -> Option<Self> {
        // MySQL runs what is inside `/*! */`. In each database, a setting decides what a backslash does to a quote.
        if sql.contains("/*!") || sql.contains("/*M!") || (database != Database::Sqlite && sql.contains("\\'")) {
            return None;
        }
        let mark = if database == Database::PostgreSql { '$' } else { '?' };
        let (text, renamed) = match placeholders {
            Placeholders::Native => (sql.into(), None),
            Placeholders::Percent => number_percents(sql, mark).map(|(text, names)| (text, Some(names)))?,
        };
        let mut list = Tokenizer::new(database.dialect()?, &text).tokenize_with_location().ok()?;
        list.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        while list.pop_if(|token| token.token == Token::SemiColon).is_some() {}
        // The parser gives these operators of MySQL's another precedence than the server does.
        let is_misread = |token: &TokenWithSpan| token.token == Token::StringConcat || keyword(token) == Keyword::XOR;
        if database == Database::MySql && list.iter().any(is_misread) {
            return None;
        }
        number_question_marks(&mut list)?;
        Some(Self { list, renamed, database })
    }

    /// Returns the parameter that a placeholder among these tokens stands for.
    pub fn parameter(&self, placeholder: &str) -> Option<Parameter> {
        let (mark, rest) = placeholder.split_at_checked(1)?;
        let position = rest.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        match (mark, position) {
            // To SQLite, `$2` is a name, whose position is that of its first use.
            ("$", _) if self.database != Database::PostgreSql => None,
            ("$" | "?", Some(position)) => match &self.renamed {
                Some(parameters) => parameters.get(position).cloned(),
                None => Some(Parameter::Position(position)),
            },
            (":", None) => Some(Parameter::Name(rest.into())),
            _ => None,
        }
    }

    /// Counts the places where a change begins, or another statement does.
    pub fn changes(&self) -> usize {
        use Keyword::*;
        let mut before = NoKeyword;
        let begins_change = |token: &&TokenWithSpan| match (std::mem::replace(&mut before, keyword(token)), before) {
            // These are a lock, or the second half of an upsert.
            (FOR | KEY | DO, UPDATE) => false,
            (_, INSERT | UPDATE | DELETE | MERGE) => true,
            _ => token.token == Token::SemiColon,
        };
        self.list.iter().filter(begins_change).count()
    }

    /// Whether the statement is a query that changes nothing.
    pub fn is_query(&self) -> bool {
        let first = self.list.iter().find(|token| token.token != Token::LParen).map(keyword);
        let has_into = || self.list.iter().any(|token| keyword(token) == Keyword::INTO);
        matches!(first, Some(Keyword::SELECT | Keyword::WITH)) && self.changes() == 0 && !has_into()
    }

    /// Returns the words and strings that may name a table, which leaves out qualifiers and names after `AS`.
    pub fn possible_tables(&self) -> impl Iterator<Item = &TokenWithSpan> {
        self.list.iter().enumerate().filter_map(|(index, token)| {
            let is_qualifier = self.list.get(index + 1).is_some_and(|next| next.token == Token::Period);
            let is_alias = index > 0 && keyword(&self.list[index - 1]) == Keyword::AS;
            (!is_qualifier && !is_alias).then_some(token)
        })
    }
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) if word.quote_style.is_none() => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Rewrites Python's placeholders as numbered ones, and returns what each number stands for.
fn number_percents(sql: &str, mark: char) -> Option<(String, Vec<Parameter>)> {
    let (mut text, mut parameters, mut rest) = (String::new(), Vec::new(), sql);
    while let Some((before, after)) = rest.split_once('%') {
        text.push_str(before);
        let (parameter, after) = match after.strip_prefix('(') {
            Some(named) => named.split_once(')').map(|(name, after)| (Parameter::Name(name.into()), after))?,
            None => (Parameter::Position(parameters.len()), after),
        };
        // psycopg also has `%b` and `%t`, for binary and text.
        if let Some(after) = after.strip_prefix(['s', 'b', 't']) {
            parameters.push(parameter);
            text.push_str(&format!("{mark}{} ", parameters.len()));
            rest = after;
        } else if matches!(parameter, Parameter::Position(_)) {
            text.push('%');
            rest = after.strip_prefix('%').unwrap_or(after);
        } else {
            return None;
        }
    }
    Some((text + rest, parameters))
}

/// Numbers each bare `?`. Returns `None` if other placeholders would shift those numbers.
fn number_question_marks(tokens: &mut [TokenWithSpan]) -> Option<()> {
    let (mut count, mut has_others) = (0, false);
    for token in tokens {
        match &mut token.token {
            Token::Placeholder(text) if text == "?" => {
                count += 1;
                *text = format!("?{count}");
            }
            Token::Placeholder(_) | Token::Colon | Token::AtSign => has_others = true,
            Token::Word(word) => has_others |= word.quote_style.is_none() && word.value.starts_with(['$', '@']),
            _ => {}
        }
    }
    (count == 0 || !has_others).then_some(())
}
