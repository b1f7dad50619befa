//! Tells the SQL that changes or locks rows from the SQL that only reads them, for every ORM's layer.

/// This query finds a row if the server knows [`HAS_WRITTEN`]'s function. Some servers speak PostgreSQL's protocol
/// without it, and an error would end the transaction.
pub const CAN_TELL: &str = "SELECT 1 FROM pg_catalog.pg_proc WHERE proname = 'txid_current_if_assigned'";
/// This query finds a row if the transaction has written, since PostgreSQL gives it an id at its first write.
pub const HAS_WRITTEN: &str = "SELECT 1 WHERE pg_catalog.txid_current_if_assigned() IS NOT NULL";

/// `FOR UPDATE` counts too: a leader may be waiting for the rows that this transaction has locked.
const CHANGES: &str = "INSERT UPDATE DELETE MERGE INTO";
/// Words that ORMs put before a bracket. One that is missing here only costs a round trip.
const HARMLESS: &str = "ABS ALL AND ANY ARRAY ARRAY_AGG AS AVG BETWEEN BY CASE CAST COALESCE CONCAT COUNT DATE_TRUNC \
    DISTINCT ELSE EXCEPT EXISTS EXTRACT FILTER FROM GREATEST HAVING ILIKE IN INTERSECT JOIN LATERAL \
    LEAST LENGTH LIKE LOWER MAX MIN NOT NOW NULLIF NUMERIC ON OR OVER RANK REPLACE ROUND ROW_NUMBER \
    SELECT STATEMENT_TIMESTAMP STRING_AGG SUM THEN UNION UNNEST UPPER USING VALUES VARCHAR WHEN WHERE";

/// What a piece of SQL does to its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It reads rows, changes a setting or handles a savepoint.
    Read,
    /// It reads rows, but calls a function that may write. PostgreSQL can be asked with [`HAS_WRITTEN`].
    Call,
    /// It changes or locks rows, or is not clearly anything else.
    Write,
    /// It begins a transaction.
    Begin,
    /// It commits the whole transaction.
    Commit,
    /// It rolls the whole transaction back.
    Rollback,
}

/// Judges SQL by its words, including those in its strings and comments.
pub fn effect(sql: &str) -> Effect {
    if sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).contains(';') {
        return Effect::Write;
    }
    let statement = skip_comments(sql);
    let first = statement.split(|c| !is_in_word(c)).next().unwrap_or_default();
    let has_word = |list| statement.split(|c| !is_in_word(c)).any(|word| is_one_of(word, list));
    match first.to_ascii_uppercase().as_str() {
        "SELECT" | "WITH" | "VALUES" | "TABLE" | "EXPLAIN" => match has_word(CHANGES) {
            true => Effect::Write,
            false if calls_function(statement) => Effect::Call,
            false => Effect::Read,
        },
        "SAVEPOINT" | "RELEASE" | "SET" | "SHOW" | "PRAGMA" => Effect::Read,
        "BEGIN" => Effect::Begin,
        "START" if has_word("TRANSACTION") => Effect::Begin,
        // `AND CHAIN` leaves a transaction open.
        "COMMIT" | "END" if !has_word("CHAIN") => Effect::Commit,
        "ROLLBACK" if has_word("TO CHAIN") => Effect::Read,
        "ROLLBACK" => Effect::Rollback,
        _ => Effect::Write,
    }
}

/// Returns the text from the first word on, past comments and opening brackets.
fn skip_comments(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c == '(' || c.is_whitespace());
        let line = sql.strip_prefix("--").and_then(|comment| comment.split_once('\n'));
        let block = sql.strip_prefix("/*").and_then(|comment| comment.split_once("*/"));
        match line.or(block) {
            Some((_, rest)) => sql = rest,
            None => return sql,
        }
    }
}

fn calls_function(sql: &str) -> bool {
    sql.rsplit('(').skip(1).map(str::trim_end).any(|before| {
        let name = before.rsplit(|c| !is_in_word(c)).next().unwrap_or_default();
        before.ends_with(['"', '`']) || !(name.is_empty() || is_one_of(name, HARMLESS))
    })
}

fn is_in_word(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

fn is_one_of(word: &str, list: &str) -> bool {
    list.split(' ').any(|other| other.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::Effect::*;

    #[test]
    fn only_what_is_clearly_a_read_counts_as_one() {
        for (sql, expected) in [
            ("SELECT 1 AS updated_at", Read),
            ("/* note */ (select count(*) FROM a) union (select 2);", Read),
            ("SET LOCAL statement_timeout = 0", Read),
            ("ROLLBACK TO SAVEPOINT one", Read),
            ("SELECT md5('a')", Call),
            ("SELECT * FROM pg_catalog.\"lo_create\" (0)", Call),
            ("SELECT * FROM a FOR UPDATE", Write),
            ("WITH gone AS (DELETE FROM a RETURNING id) SELECT * FROM gone", Write),
            ("-- SELECT\nupdate a SET b = b", Write),
            ("/* SELECT", Write),
            ("SET a = 0; TRUNCATE a", Write),
            ("", Write),
            ("START TRANSACTION", Begin),
            ("commit;", Commit),
            ("ROLLBACK", Rollback),
        ] {
            assert_eq!(super::effect(sql), expected, "{sql}");
        }
    }
}
