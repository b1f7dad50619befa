"""Tells the SQL that changes or locks rows from the SQL that only reads them."""

from __future__ import annotations

import re
from contextlib import closing
from typing import Any

_LEAD_IN = r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*"
_CONTROL = re.compile(r"(SAVEPOINT|RELEASE|ROLLBACK|BEGIN|SET|SHOW|PRAGMA)\b", re.I)
_QUERY = re.compile(rf"(?=({_LEAD_IN}))\1(SELECT|WITH|VALUES|TABLE|EXPLAIN)\b", re.I | re.S)
# `FOR UPDATE` counts too: a leader may be waiting for the rows that this transaction has locked.
_CHANGE = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE|INTO)\b", re.I)
_SECOND_STATEMENT = re.compile(r";\s*[^\s;]")
_BEFORE_BRACKET = re.compile(r'(?<![\w"])([^\W\d]\w*|"[^"]*")\s*\(')
#: Words that ORMs put before a bracket. One that is missing here only costs a round trip.
_HARMLESS_WORDS = """
    ABS ALL AND ANY ARRAY ARRAY_AGG AS AVG BETWEEN BY CASE CAST COALESCE CONCAT COUNT DATE_TRUNC
    DISTINCT ELSE EXCEPT EXISTS EXTRACT FILTER FROM GREATEST HAVING ILIKE IN INTERSECT JOIN LATERAL
    LEAST LENGTH LIKE LOWER MAX MIN NOT NOW NULLIF NUMERIC ON OR OVER RANK REPLACE ROUND ROW_NUMBER
    SELECT STATEMENT_TIMESTAMP STRING_AGG SUM THEN UNION UNNEST UPPER USING VALUES VARCHAR WHEN WHERE
"""
_HARMLESS = frozenset(_HARMLESS_WORDS.split())
# Some servers speak PostgreSQL's protocol without this function, and an error ends a transaction.
_CAN_TELL = "SELECT 1 FROM pg_catalog.pg_proc WHERE proname = 'txid_current_if_assigned'"
_HAS_ID = "SELECT 1 WHERE pg_catalog.txid_current_if_assigned() IS NOT NULL"


def is_write(sql: object) -> bool:
    """Whatever is not clearly a read counts as a write."""
    if not isinstance(sql, str) or _SECOND_STATEMENT.search(sql):
        return True
    if query := _QUERY.match(sql):
        return bool(_CHANGE.search(sql, query.end()))
    return not _CONTROL.match(sql)


def function_has_written(sql: str, postgresql: Any, notes: dict[str, Any]) -> bool:
    """Whether a query that has just run called a function, and its transaction has now written.

    PostgreSQL gives a transaction an id at its first write. `postgresql` is the DB-API connection,
    and `notes` lasts as long as that.
    """
    if all(word.upper() in _HARMLESS for word in _BEFORE_BRACKET.findall(sql)):
        return False
    if "herdgate_can_tell" not in notes:
        notes["herdgate_can_tell"] = _finds_row(postgresql, _CAN_TELL)
    return notes["herdgate_can_tell"] and _finds_row(postgresql, _HAS_ID)


def _finds_row(connection: Any, sql: str) -> bool:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return cursor.fetchone() is not None
