"""Shows every statement to the core, on its way from Django's cursor to the driver's.

The cursor's class is wrapped, and not each connection. So every thread is covered, also after a
reconnect, and the text is the final one, after the program's own execute wrappers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from ..._database.watch import DrainedCursor, ForeignKey, Table, new_keys
from ..._native import Watch
from . import commits
from .commits import UNSETTLED, note_write, settle

if TYPE_CHECKING:
    from ..._cache import Cache

#: The drivers' own methods that take SQL, or a table's name, and which of their arguments that is.
_DRIVER_METHODS = {"copy": 0, "copy_expert": 0, "copy_from": 1, "copy_to": 1, "executescript": 0}


class _Watches(dict[str, Watch]):
    """The analyser for each vendor. A replica shares its primary's, and so its tags."""

    def __init__(self, tables: list[Table], foreign_keys: list[ForeignKey]) -> None:
        self._schema = tables, foreign_keys

    def __missing__(self, vendor: str) -> Watch:
        return self.setdefault(vendor, Watch(*self._schema, vendor, True))


_watches = _Watches([], [])


def start(tables: list[Table], foreign_keys: list[ForeignKey], caches: list[Cache]) -> None:
    """Watch these tables for these caches, in place of any earlier ones."""
    global _watches
    _watches, commits.caches[:] = _Watches(tables, foreign_keys), caches
    _install()


def stop() -> None:
    """Watch nothing."""
    global _watches
    _watches, commits.caches[:] = _Watches([], []), []


@cache
def _install() -> None:
    cursors: Any = CursorWrapper
    execute, execute_many = cursors._execute, cursors._executemany

    @wraps(execute)
    def _execute(self: Any, sql: Any, params: Any, *rest: object) -> Any:
        connection = self.db
        text = sql if type(sql) is str else _text_of(sql, self)
        write = _watches[connection.vendor].before(text, params)
        if write is None and UNSETTLED not in connection.__dict__:
            return execute(self, sql, params, *rest)
        keys = None
        try:
            result = execute(self, sql, params, *rest)
            if write is not None:
                with connection.wrap_database_errors:
                    if connection.vendor == "sqlite" and self.cursor.description is not None:
                        result = self.cursor = DrainedCursor(self.cursor)
                    keys = new_keys(write, self.cursor)
            return result
        finally:
            # A statement that raised may still have taken effect, as when the connection was lost.
            if write is not None:
                note_write(connection, lambda changes: changes.add(write, [params], keys))
            settle(connection, text)

    @wraps(execute_many)
    def _executemany(self: Any, sql: Any, param_list: Any, *rest: object) -> Any:
        write = _watches[self.db.vendor].before(_text_of(sql, self), None)
        if write is None:
            return execute_many(self, sql, param_list, *rest)
        runs = list(param_list or ())
        try:
            return execute_many(self, sql, runs, *rest)
        finally:
            note_write(self.db, lambda changes: changes.add(write, runs, None))

    cursors._execute, cursors._executemany = _execute, _executemany
    for cls in CursorWrapper, *_debug_cursors():
        for name in _DRIVER_METHODS:
            if cls is CursorWrapper or name in vars(cls):
                setattr(cls, name, property(partial(_driver_method, name, vars(cls).get(name))))
    for name in "commit", "rollback":
        setattr(BaseDatabaseWrapper, name, _then_settle(getattr(BaseDatabaseWrapper, name)))


def _debug_cursors() -> list[type]:
    """Return PostgreSQL's cursor for `DEBUG`, whose `copy` methods go straight to the driver."""
    # Without a driver, Django's module raises one of several errors.
    with suppress(Exception):
        from django.db.backends.postgresql.base import CursorDebugWrapper

        return [CursorDebugWrapper]
    return []


def _then_settle(end: Callable[[Any], None]) -> Callable[[Any], None]:
    @wraps(end)
    def end_and_settle(connection: Any) -> None:
        try:
            end(connection)
        finally:
            settle(connection)

    return end_and_settle


def _driver_method(name: str, own: Any, cursor: Any) -> Callable[..., Any]:
    method = own.__get__(cursor) if own else getattr(cursor.cursor, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        given = [*args[_DRIVER_METHODS[name] :], *map(kwargs.get, ("statement", "sql", "table"))]
        text = _text_of(next(filter(None, given), ""), cursor)
        text = {"copy_from": f"COPY {text} FROM", "copy_to": f"TABLE {text}"}.get(name, text)
        if name == "copy":
            return _copying(cursor.db, text, method(*args, **kwargs))
        with _running(cursor.db, text):
            return method(*args, **kwargs)

    return call


@contextmanager
def _copying(connection: Any, sql: str, copy: Any) -> Iterator[Any]:
    with _running(connection, sql), copy as stream:
        yield stream


@contextmanager
def _running(connection: Any, sql: str) -> Iterator[None]:
    write = _watches[connection.vendor].before(sql, None)
    try:
        yield
    finally:
        if write is not None:
            note_write(connection, lambda changes: changes.add(write, [None], None))
        settle(connection, sql)


def _text_of(sql: Any, cursor: Any) -> str:
    """Return a statement as text. psycopg also takes bytes, and objects that it composes."""
    if hasattr(sql, "as_string"):
        return str(sql.as_string(cursor.cursor))
    return sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)
