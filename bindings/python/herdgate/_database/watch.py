"""Holds what every ORM's layer needs for watching tables."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._errors import HerdgateError
from .._run.logs import logger

if TYPE_CHECKING:
    from .._cache import Cache
    from .._native import Changes, Step, Write

KeyKind = Literal["serial", "integer", "uuid", ""]
#: libpq's transaction states that mean "in a transaction" and "in one that has failed".
IN_TRANSACTION = (2, 3)


class Table(NamedTuple):
    """A watched table. Its key counts only if that is one column of integers or UUIDs."""

    name: str
    key: str = ""
    kind: KeyKind = ""


class ForeignKey(NamedTuple):
    """A foreign key, with the changes of its parent that make the database change its child."""

    child: str
    parent: str
    acts_on_delete: bool
    acts_on_update_of: list[str]


def start_invalidation(cache: Cache, changes: Changes) -> list[Step[bool]]:
    """Begin to invalidate committed changes. The steps go on even if nobody waits for them."""
    try:
        return [cache._writer({}).invalidate_tags([tags]) for tags in changes.tags()]
    except HerdgateError:
        log_failure()
        return []


def log_failure() -> None:
    """Log the current exception, since a write that has succeeded must not look as if it failed."""
    logger().exception("a write to a watched table could not be invalidated")


def new_keys(write: Write, cursor: Any) -> list[object] | None:
    """Return the keys that the database chose for an insert, and leave the cursor as it was."""
    if write.has_last_row_id:
        return [cursor.lastrowid]
    position = write.returned_key
    rows = None if position is None else _returned_rows(cursor)
    if position is None or rows is None or not all(isinstance(row, Sequence) for row in rows):
        return None
    return [row[position] for row in rows]


def _returned_rows(cursor: Any) -> Sequence[Any] | None:
    # `DrainedCursor` keeps its rows here, and so do SQLAlchemy's cursors for async drivers.
    buffered = getattr(cursor, "_rows", None)
    if isinstance(buffered, deque):
        return buffered
    # In psycopg's pipeline mode, the rows have yet to come.
    if not hasattr(cursor, "scroll") or cursor.description is None:
        return None
    rows: Sequence[Any] = cursor.fetchall()
    if rows:
        cursor.scroll(0, "absolute")
    return rows


class DrainedCursor:
    """Stands in for an SQLite cursor whose rows have all been read.

    SQLite commits a statement with `RETURNING` only then, and its cursors cannot go back.
    """

    def __init__(self, cursor: Any) -> None:
        self._cursor: Any = cursor._cursor if isinstance(cursor, DrainedCursor) else cursor
        self._rows: deque[Any] | None = deque(self._cursor.fetchall())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("execute"):
            self._rows = None
        return getattr(self._cursor, name)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._rows is None:
            return next(self._cursor)
        if not self._rows:
            raise StopIteration
        return self._rows.popleft()

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[Any]:
        return list(self)
