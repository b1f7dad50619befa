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


class Functions:
    """Finds out whether the SQL functions that one transaction's queries call have written."""

    def __init__(self) -> None:
        #: SQLite's connection, and how many rows it had changed before the transaction's first query.
        self._sqlite: Any = None
        self._changes = 0

    def prepare(self, vendor: str, driver: Any) -> None:
        """Call this before each query, with the driver's own connection."""
        if vendor == "sqlite" and self._sqlite is None and hasattr(driver, "total_changes"):
            self._sqlite, self._changes = driver, driver.total_changes

    def have_written(self, sql: str, postgresql: Any, notes: dict[str, Any]) -> bool:
        """Judge the query that has just run. On a database that cannot be asked, any call counts.

        PostgreSQL gives a transaction an id at its first write. `postgresql` is the DB-API
        connection, and `notes` lasts as long as that.
        """
        if self._sqlite is not None:
            return bool(self._sqlite.total_changes != self._changes)
        if sql_effect(sql) != "Call":
            return False
        if postgresql and "herdgate_can_tell" not in notes:
            notes["herdgate_can_tell"] = _finds_row(postgresql, SQL_CAN_TELL)
        return not notes.get("herdgate_can_tell") or _finds_row(postgresql, SQL_HAS_WRITTEN)


def _isolation(postgresql: Any) -> object:
    """Ask the server for the isolation level, in a way that takes no snapshot."""
    return next(iter(_first_row(postgresql, "SHOW TRANSACTION ISOLATION LEVEL")))


def _finds_row(connection: Any, sql: str) -> bool:
    return _first_row(connection, sql) is not None


def _first_row(connection: Any, sql: str) -> Any:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return cursor.fetchone()
