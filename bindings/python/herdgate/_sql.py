"""Tells the SQL that changes or locks rows from the SQL that only reads them."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from ._native import SQL_CAN_TELL, SQL_HAS_WRITTEN, sql_effect


def is_write(sql: object) -> bool:
    """Whatever is not clearly a read counts as a write."""
    return not isinstance(sql, str) or sql_effect(sql) in ("Write", "Commit")


def function_has_written(sql: str, postgresql: Any, notes: dict[str, Any]) -> bool:
    """Whether a query that has just run called a function, and its transaction has now written.

    PostgreSQL gives a transaction an id at its first write. `postgresql` is the DB-API connection,
    and `notes` lasts as long as that.
    """
    if sql_effect(sql) != "Call":
        return False
    if "herdgate_can_tell" not in notes:
        notes["herdgate_can_tell"] = _finds_row(postgresql, SQL_CAN_TELL)
    return notes["herdgate_can_tell"] and _finds_row(postgresql, SQL_HAS_WRITTEN)


def _finds_row(connection: Any, sql: str) -> bool:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return cursor.fetchone() is not None
