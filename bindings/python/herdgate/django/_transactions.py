"""Keeps uncommitted rows out of every cache, and repeats invalidations once rows are committed.

Django signals neither a write nor a rollback, and `on_commit` does not work under `TestCase` or
with autocommit off. So each connection gets an execute wrapper, and its transaction methods are
wrapped. Open transactions are in a context variable, which asgiref carries between threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from .._cache import Cache, invalidation_hooks
from .._database.sql import Functions, Snapshot, is_write
from .._errors import HerdgateError
from .._run.fetch import background_hooks, current_fetch, private_when
from .._run.logs import logger

#: A cursor's methods that can write without passing an execute wrapper.
_UNWRAPPED_WRITES = ("callproc", "copy", "copy_expert", "copy_from")

#: The context's open transactions, or `None` until it has looked at its connections.
_open: ContextVar[tuple[_Transaction, ...] | None] = ContextVar("transactions", default=None)


def install() -> None:
    """Apply the rules to every cache of the process."""
    connection_created.connect(_watch_new)
    private_when.append(has_written)
    invalidation_hooks.append(_repeat_on_commit)
    background_hooks.append(_outside_transactions)


def has_written(_fetcher: object, _args: object, _kwargs: object) -> bool:
    """Return whether the calling code is inside a transaction that has written."""
    transactions = _open.get()
    if transactions is None:
        transactions = _find_transactions()
    # A plain loop, since this is on the path of every hit.
    for transaction in transactions:  # noqa: SIM110
        if transaction.is_open() and transaction.has_written:
            return True
    return False


def delete_on_commit(cache: Cache, keys: Iterable[str]) -> None:
    """Have the keys deleted again when each open transaction commits."""
    for transaction in _open_transactions():
        transaction.deleted.setdefault(cache, set()).update(keys := list(keys))


def keep_on_commit(cache: Cache, key: str) -> None:
    """Take a key back from `delete_on_commit`."""
    for transaction in _open.get() or ():
        if cache in transaction.deleted:
            transaction.deleted[cache].discard(key)


def delete_on_rollback(cache: Cache, keys: Iterable[str]) -> None:
    """Have the keys deleted if an open transaction, or its current savepoint, is rolled back."""
    for transaction in _open_transactions():
        transaction.undos.append(partial(cache.delete_many, keys := list(keys)))


class _Transaction:
    """An outermost `atomic` block other than `TestCase`'s, or a stretch with autocommit off."""

    def __init__(self, watcher: _ConnectionWatcher) -> None:
        self.has_written = False
        self.snapshot = Snapshot()
        self.repeats: list[Callable[[], object]] = []
        #: The keys that Django's cache API has deleted.
        self.deleted: dict[Cache, set[str]] = {}
        #: What to call at a rollback, and how many of those came before each savepoint.
        self.undos: list[Callable[[], object]] = []
        self.savepoints: dict[str, int] = {}
        self.functions = Functions()
        #: The fetch that the transaction began in, and will end in.
        self._fetch = current_fetch()
        self._watcher = watcher

    def note_write(self) -> None:
        self.has_written = True
        fetch = current_fetch()
        if fetch and fetch is not self._fetch:
            fetch.make_private()

    def undo(self, savepoint: str = "") -> None:
        """End the values that were set since the savepoint, which may hold rows that are gone."""
        start = self.savepoints.get(savepoint, 0)
        undos, self.undos[start:] = self.undos[start:], []
        _call_each(undos if self.has_written else [])

    def is_open(self) -> bool:
        return self._watcher.transaction is self and self._watcher.is_in_transaction()


class _ConnectionWatcher:
    """Follows one connection, as its outermost execute wrapper."""

    def __init__(self, connection: Any) -> None:
        self.transaction: _Transaction | None = None
        self._connection = connection
        self._notes: dict[str, Any] = {}
        # This goes first, since each `execute_wrapper()` block that is open now will pop the last.
        connection.execute_wrappers.insert(0, self)
        for name, then in (
            ("set_autocommit", self.current),
            ("rollback", self._abandoned),
            ("close", self._abandoned),
        ):
            setattr(connection, name, _followed_by(getattr(connection, name), then))
        connection.commit = partial(self._commit, connection.commit)
        connection.savepoint = partial(self._savepoint, connection.savepoint)
        connection.savepoint_rollback = partial(self._roll_back_to, connection.savepoint_rollback)
        connection._prepare_cursor = partial(self._watch_cursor, connection._prepare_cursor)

    def __call__(self, execute: Callable[..., object], sql: Any, *rest: object) -> object:
        transaction = self.current()
        if not transaction or (transaction.has_written and not current_fetch()):
            return execute(sql, *rest)
        if is_write(sql):
            transaction.note_write()
            return execute(sql, *rest)
        connection = self._connection
        transaction.functions.prepare(connection.vendor, connection.connection)
        result = execute(sql, *rest)
        postgresql = connection.connection if connection.vendor == "postgresql" else None
        with connection.wrap_database_errors:
            if transaction.functions.have_written(sql, postgresql, self._notes):
                transaction.note_write()
            transaction.snapshot.note_read(sql, postgresql)
        return result

    def current(self) -> _Transaction | None:
        """Return the connection's transaction, and make it known to the calling context."""
        if not self.is_in_transaction():
            self._end()
            return None
        transaction = self.transaction = self.transaction or _Transaction(self)
        known = _open.get() or ()
        if transaction not in known:
            _open.set((*(other for other in known if other.is_open()), transaction))
        return transaction

    def is_in_transaction(self) -> bool:
        connection = self._connection
        blocks = connection.atomic_blocks[-1:]
        if blocks and blocks[0]._from_testcase:
            # The test's own block has ended, which is as near as it comes to a commit.
            self._end()
            return False
        return connection.connection is not None and not connection.autocommit

    def _watch_cursor(self, prepare: Callable[[Any], Any], cursor: Any) -> Any:
        wrapper = prepare(cursor)
        if not self._connection.autocommit:
            wrapper.__class__ = _noting_writes(type(wrapper))  # type: ignore[arg-type]
        return wrapper

    def _commit(self, commit: Callable[[], object]) -> None:
        # Inside an atomic block, Django refuses the call.
        transaction = None if self._connection.in_atomic_block else self.transaction
        try:
            commit()
        except BaseException:
            # It may or may not have taken effect.
            if transaction:
                transaction.undo()
            raise
        finally:
            if transaction:
                self._end()

    def _savepoint(self, create: Callable[[], str | None]) -> str | None:
        name = create()
        if name and (transaction := self.transaction) and transaction.undos:
            transaction.savepoints[name] = len(transaction.undos)
        return name

    def _roll_back_to(self, roll_back: Callable[[str], object], sid: str) -> None:
        if self.transaction:
            self.transaction.undo(sid)
        roll_back(sid)

    def _abandoned(self) -> None:
        if not self._connection.in_atomic_block:
            transaction, self.transaction = self.transaction, None
            if transaction:
                transaction.undo()

    def _end(self) -> None:
        transaction, self.transaction = self.transaction, None
        if transaction:
            deleted = transaction.deleted.items()
            deletions = [partial(cache.delete_many, keys) for cache, keys in deleted if keys]
            _call_each([*transaction.repeats, *deletions])


def _call_each(invalidations: list[Callable[[], object]]) -> None:
    for invalidate in invalidations:
        try:
            invalidate()
        except HerdgateError:
            logger().exception("an invalidation failed at the end of a transaction")


def _repeat_on_commit(invalidate: Callable[[], object]) -> None:
    """Have an invalidation made again when each open transaction commits."""
    for transaction in _open_transactions():
        transaction.repeats.append(invalidate)


def _open_transactions() -> list[_Transaction]:
    return [transaction for transaction in _find_transactions() if transaction.is_open()]


@cache
def _noting_writes(cls: type) -> type:
    """Return a subclass of a cursor wrapper for which any use of these methods is a write."""

    def method(name: str, cursor: Any) -> object:
        found = (
            getattr(cls, name).__get__(cursor)
            if hasattr(cls, name)
            else getattr(cursor.cursor, name)
        )
        if transaction := (watcher := _watcher_of(cursor.db)) and watcher.current():
            transaction.note_write()
        return found

    methods = {name: property(partial(method, name)) for name in _UNWRAPPED_WRITES}
    return type(cls.__name__, (cls,), methods)


def _followed_by(
    method: Callable[..., object], then: Callable[[], object]
) -> Callable[..., object]:
    def followed(*args: object, **kwargs: object) -> object:
        try:
            return method(*args, **kwargs)
        finally:
            then()

    return followed


def _watcher_of(connection: BaseDatabaseWrapper) -> _ConnectionWatcher | None:
    return next(
        (each for each in connection.execute_wrappers if isinstance(each, _ConnectionWatcher)), None
    )


def _watch_new(connection: BaseDatabaseWrapper, **_details: object) -> None:
    if not _watcher_of(connection):
        _ConnectionWatcher(connection)


def _find_transactions() -> tuple[_Transaction, ...]:
    """Find this thread's transactions, also on connections that predate this module's import."""
    if not settings.configured:
        return ()
    _open.set(_open.get() or ())
    for connection in connections.all(initialized_only=True):
        if watcher := _watcher_of(connection):
            watcher.current()
        elif transaction := _ConnectionWatcher(connection).current():
            transaction.has_written = True
    return _open.get() or ()


@contextmanager
def _outside_transactions() -> Iterator[None]:
    """Forget the caller's transactions, since a background fetcher has its own connections."""
    _open.set(())
    yield
