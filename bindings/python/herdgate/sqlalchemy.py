"""Keeps the cache in step with SQLAlchemy's transactions, for sync and async sessions.

Once this module is imported, a cached function or route that is given a session or a connection
with uncommitted writes runs for its own caller only: it neither reads the cache nor fills it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet, ref

from sqlalchemy import Connection, Engine, RootTransaction, event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import await_only

from ._awaiting import arun
from ._blocking import run
from ._cache import Cache
from ._errors import InvalidKey, InvalidOption
from ._fetch import current_fetch, private_when
from ._sql import function_has_written, is_write

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

    from ._native import Step

__all__ = ["invalidate_on_commit"]


def invalidate_on_commit(
    session: Session | AsyncSession | scoped_session[Any] | async_scoped_session[Any],
    cache: Cache,
    *,
    keys: str | Collection[str] = (),
    tags: str | Collection[str] = (),
) -> None:
    """Delete `keys` and invalidate `tags` when the session commits, before its `commit` returns.

    A rollback drops them. If the session has nothing to commit, its commit may be over already, so
    they also take effect now. A cached function gives its keys, as in `keys=product.key(42)`.
    """
    unwrapped = _unwrap(session)
    if not isinstance(unwrapped, Session) or not isinstance(cache, Cache):
        raise InvalidOption("`invalidate_on_commit` takes a session, and then a cache")
    invalidation = _Invalidation(cache, _texts(keys, "keys"), _texts(tags, "tags"))
    _state_of(unwrapped).invalidations.append(invalidation)
    if not _has_written(unwrapped):
        steps = invalidation.start()
        # An async session's caller cannot be kept waiting here, and the steps go on without it.
        for step in steps if isinstance(session, (Session, scoped_session)) else ():
            run(cache._engine, step)


@dataclass
class _Invalidation:
    cache: Cache
    keys: list[str]
    tags: list[str]

    def start(self) -> list[Step[Any]]:
        view = self.cache._writer({})
        steps: list[Step[Any]] = [view.delete_many(self.keys)] if self.keys else []
        return [*steps, view.invalidate_tags([self.tags])] if self.tags else steps


@dataclass
class _State:
    """What is known of a session's outermost transaction."""

    invalidations: list[_Invalidation] = field(default_factory=list)
    connections: list[Connection] = field(default_factory=list)
    may_have_committed: bool = False


_STATE = "herdgate"
_UNWRAPPERS: dict[str, Callable[[Any], object]] = {
    "Session": lambda session: session,
    "AsyncSession": attrgetter("sync_session"),
    "scoped_session": lambda scoped: scoped(),
    "async_scoped_session": lambda scoped: scoped().sync_session,
    "Connection": lambda connection: connection,
    "AsyncConnection": attrgetter("sync_connection"),
}
_written: WeakSet[RootTransaction] = WeakSet()
#: The sessions and connections that callers have given to cached calls, and so commit later.
_lent: WeakSet[object] = WeakSet()
_sessions: WeakKeyDictionary[Connection, ref[Session]] = WeakKeyDictionary()


def _texts(given: str | Collection[str], name: str) -> list[str]:
    """Refuse now what would otherwise fail after the commit."""
    texts = list(given) if isinstance(given, Collection) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) and text for text in texts):
        raise InvalidKey(f"`{name}` must be a str or a list of them, and none may be empty")
    return texts


def _state_of(session: Session) -> _State:
    state: _State = session.info.get(_STATE) or session.info.setdefault(_STATE, _State())
    return state


def _unwrap(value: object) -> object:
    """Return the `Session` or `Connection` that the value is or stands for, if any."""
    unwrapper = _unwrapper(type(value))  # type: ignore[arg-type]
    return unwrapper and unwrapper(value)


@lru_cache(maxsize=1024)
def _unwrapper(cls: type) -> Callable[[Any], object] | None:
    # By name, since the async classes cannot be imported without greenlet.
    names = [base.__name__ for base in cls.__mro__ if base.__module__.startswith("sqlalchemy.")]
    return next(filter(None, map(_UNWRAPPERS.get, names)), None)


def _is_given_writes(args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    for value in (*args, *kwargs.values()):
        if (unwrapped := _unwrap(value)) is not None:
            if _has_written(unwrapped):
                return True
            _lent.add(unwrapped)
    return False


def _has_written(value: Any) -> bool:
    if isinstance(value, Connection):
        return value.get_transaction() in _written
    # Adding, changing or deleting an object begins a transaction.
    if not value.in_transaction():
        return False
    is_pending = value.new or value.deleted or value.dirty
    return bool(is_pending) or any(map(_has_written, _state_of(value).connections))


@event.listens_for(Engine, "before_cursor_execute")
def _note_statement(connection: Connection, _cursor: object, statement: str, *_: object) -> None:
    if is_write(statement):
        _note_write(connection)


@event.listens_for(Engine, "after_cursor_execute")
def _note_functions(connection: Connection, _cursor: object, statement: str, *_: object) -> None:
    transaction = connection.get_transaction()
    is_in_doubt = transaction and transaction not in _written
    if (
        is_in_doubt
        and connection.dialect.name == "postgresql"
        and function_has_written(statement, connection.connection, connection.info)
    ):
        _note_write(connection)


def _note_write(connection: Connection) -> None:
    if transaction := connection.get_transaction():
        _written.add(transaction)
    if fetch := current_fetch():
        session = _sessions.get(connection)
        if connection in _lent or (session and session() in _lent):
            fetch.make_private()


@event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _transaction: object, connection: Connection) -> None:
    _sessions[connection] = ref(session)
    connections = _state_of(session).connections
    if connection not in connections:
        connections.append(connection)


@event.listens_for(Session, "before_commit")
@event.listens_for(Session, "after_commit")
def _note_commit(session: Session) -> None:
    """A commit that raises may still have taken effect. Releasing a savepoint is no commit."""
    if not session.in_nested_transaction():
        _state_of(session).may_have_committed = True


@event.listens_for(Session, "after_transaction_end")
def _end(session: Session, transaction: SessionTransaction) -> None:
    state = session.info.pop(_STATE, None) if transaction.parent is None else None
    if state is None or not state.may_have_committed:
        return
    # All are started before any is waited for, so that a cancelled task loses none.
    steps = [(each.cache._engine, step) for each in state.invalidations for step in each.start()]
    is_async = any(connection.dialect.is_async for connection in state.connections)
    for engine, step in steps:
        if is_async:
            await_only(arun(engine, step))
        else:
            run(engine, step)


private_when.append(_is_given_writes)
