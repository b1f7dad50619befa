"""Finds out whether an SQL statement writes, and how old the rows that it reads can be."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from .._native import SQL_CAN_TELL, SQL_HAS_WRITTEN, moment, sql_effect
from .._run.fetch import current_fetch


class Snapshot:
    """Tracks how old a transaction's reads can be. Make it before the first statement."""

    def __init__(self) -> None:
        self._moment = moment()
        self._is_kept: bool | None = None

    def note_read(self, sql: object, postgresql: Any) -> None:
        """Tell the current fetch, if any, of a statement that has just run.

        `postgresql` is the DB-API connection. Any other database is taken to keep its snapshot.
        """
        fetch = current_fetch()
        if fetch is None or fetch._began < self._moment:
            return
        is_kept = self._is_kept
        if is_kept is None:
            is_kept = not postgresql or _isolation(postgresql) != "read committed"
            # The level can change until the transaction's first query.
            if isinstance(sql, str) and sql.lstrip()[:6].upper() == "SELECT":
                self._is_kept = is_kept
        if is_kept:
            fetch._read_as_of(self._moment)


def is_write(sql: object) -> bool:
    """Return whether a statement may write. Whatever is not clearly a read counts."""
    return not isinstance(sql, str) or sql_effect(sql) in ("Write", "Commit")


def function_has_written(sql: str, postgresql: Any, notes: dict[str, Any]) -> bool:
    """Return whether the query that has just run called a function, and its transaction has written.

    PostgreSQL gives a transaction an id at its first write. `postgresql` is the DB-API connection,
    and `notes` lasts as long as that.
    """
    if sql_effect(sql) != "Call":
        return False
    if "herdgate_can_tell" not in notes:
        notes["herdgate_can_tell"] = _finds_row(postgresql, SQL_CAN_TELL)
    return notes["herdgate_can_tell"] and _finds_row(postgresql, SQL_HAS_WRITTEN)


def _isolation(postgresql: Any) -> object:
    """Ask the server for the isolation level, in a way that takes no snapshot."""
    return next(iter(_first_row(postgresql, "SHOW TRANSACTION ISOLATION LEVEL")))


def _finds_row(connection: Any, sql: str) -> bool:
    return _first_row(connection, sql) is not None


def _first_row(connection: Any, sql: str) -> Any:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return cursor.fetchone()
