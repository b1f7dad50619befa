"""Shows an engine's statements to the core, and invalidates its writes when they are committed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine.interfaces import ExecuteStyle
from sqlalchemy.util import await_only

from ..._cache import Cache
from ..._errors import HerdgateError, InvalidOption
from ..._native import Changes, Watch, Write, sql_effect
from ..._run.awaiting import arun
from ..._run.blocking import run
from ..watch import IN_TRANSACTION, DrainedCursor, log_failure, new_keys, start_invalidation
from . import identity_map
from .tables import describe, foreign_keys, tables_in

if TYPE_CHECKING:
    from ..._native import Step


class PendingChanges(NamedTuple):
    """What a transaction has written to the tables that a cache watches."""

    cache: Cache
    changes: Changes

    def start(self) -> list[Step[bool]]:
        return start_invalidation(self.cache, self.changes)


#: It has the connection's transaction invalidate the changes after its commit.
OnCommit = Callable[[Connection, PendingChanges], None]


def watch_engine(engine: Any, cache: Cache, given: object, on_commit: OnCommit) -> None:
    """Implement `watch`."""
    engine = getattr(engine, "sync_engine", engine)
    if not isinstance(engine, Engine) or not isinstance(cache, Cache):
        raise InvalidOption("`watch` takes an engine, then a cache, and then the tables")
    tables, dialect = tables_in(given), engine.dialect
    uses_percent = dialect.paramstyle in ("format", "pyformat")
    watch = Watch([*map(describe, tables)], foreign_keys(tables), dialect.name, uses_percent)
    listener = _Listener(watch, cache, on_commit)
    event.listen(engine, "before_cursor_execute", listener.before)
    event.listen(engine, "after_cursor_execute", listener.after)
    event.listen(engine, "handle_error", listener.failed)
    identity_map.follow(engine, watch)


class _Listener:
    def __init__(self, watch: Watch, cache: Cache, on_commit: OnCommit) -> None:
        self._watch, self._cache, self._on_commit = watch, cache, on_commit
        #: The write that each connection is running, with its parameters for each run.
        self._running: WeakKeyDictionary[Connection, tuple[Write, list[Any]]] = WeakKeyDictionary()
        self._pending: WeakKeyDictionary[object, Changes] = WeakKeyDictionary()

    def before(
        self, connection: Connection, _cursor: Any, sql: str, params: Any, context: Any, _many: bool
    ) -> None:
        if (write := self._watch.before(sql, params)) is not None:
            # SQLAlchemy also says "many" of the batches that it has joined into one statement.
            is_many = context is not None and context.execute_style is ExecuteStyle.EXECUTEMANY
            self._running[connection] = write, list(params) if is_many else [params]

    def after(
        self, connection: Connection, cursor: Any, sql: str, _params: Any, context: Any, _many: bool
    ) -> None:
        if self._running and (running := self._running.pop(connection, None)):
            write, runs = running
            keys = None
            try:
                if len(runs) == 1:
                    keys = new_keys(write, _drained(connection, cursor, context))
            finally:
                self._note(connection, lambda changes: changes.add(write, runs, keys))
        # SQLAlchemy knows nothing of a commit that is sent as plain SQL.
        elif self._pending and (transaction := connection.get_transaction()):
            changes = self._pending.get(transaction)
            if changes and sql_effect(sql) == "Commit":
                self._invalidate(changes, connection.dialect.is_async)

    def failed(self, error: Any) -> None:
        """Note a write that raised, since it may still have taken effect."""
        if error.connection and (running := self._running.pop(error.connection, None)):
            self._note(error.connection, lambda changes: changes.add(*running, None))

    def _note(self, connection: Connection, add_to: Callable[[Changes], object]) -> None:
        transaction, is_async = connection.get_transaction(), connection.dialect.is_async
        if transaction is None or not _is_in_transaction(connection):
            add_to(changes := Changes())
            self._invalidate(changes, is_async)
            return
        if transaction not in self._pending:
            changes = self._pending[transaction] = Changes()
            self._on_commit(connection, PendingChanges(self._cache, changes))
        add_to(self._pending[transaction])

    def _invalidate(self, changes: Changes, is_async: bool) -> None:
        engine = self._cache._engine
        try:
            for step in start_invalidation(self._cache, changes):
                _ = await_only(arun(engine, step)) if is_async else run(engine, step)
        except HerdgateError:
            log_failure()


def _drained(connection: Connection, cursor: Any, context: Any) -> Any:
    """Read the rows that a write has returned on SQLite, and keep them for SQLAlchemy."""
    if connection.dialect.name != "sqlite" or connection.dialect.is_async or not cursor.description:
        return cursor
    is_batch = context is not None and context.execute_style is ExecuteStyle.INSERTMANYVALUES
    if context is None or (is_batch and not hasattr(context, "fetchall_for_returning")):
        return cursor
    drained = context.cursor = DrainedCursor(cursor)
    context.fetchall_for_returning = lambda _cursor: drained.fetchall()
    return drained


def _is_in_transaction(connection: Connection) -> bool:
    """Ask the driver, since it may be in autocommit mode without SQLAlchemy's knowledge."""
    if connection.invalidated:
        return False
    driver: Any = connection.connection.driver_connection
    if hasattr(driver, "info") and hasattr(driver.info, "transaction_status"):
        return driver.info.transaction_status in IN_TRANSACTION
    if hasattr(driver, "is_in_transaction"):
        return bool(driver.is_in_transaction())
    if connection.dialect.name == "sqlite":
        return bool(driver.in_transaction)
    if hasattr(driver, "get_autocommit"):
        return not driver.get_autocommit()
    return not connection._is_autocommit_isolation()
