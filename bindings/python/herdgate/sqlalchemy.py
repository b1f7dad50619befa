"""Keeps the cache in step with SQLAlchemy's transactions, for sync and async sessions.

A cached call that reaches a session or a connection with uncommitted writes runs for its own
caller only. herdgate imports this module by itself in a program that imports SQLAlchemy.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet, ref

from sqlalchemy import Connection, Engine, RootTransaction, event
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import await_only

from ._cache import Cache, invalidation_hooks
from ._database.captures import within_reach
from ._database.sql import Functions, Snapshot, is_write
from ._database.sqlalchemy.statements import PendingChanges, watch_engine
from ._errors import InvalidKey, InvalidOption
from ._native import View, moment
from ._run.awaiting import arun
from ._run.blocking import run
from ._run.fetch import current_fetch, final_when, private_if, private_when

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session

    from ._native import Step

__all__ = ["invalidate_on_commit", "watch"]


def watch(engine: Engine | AsyncEngine, cache: Cache, tables: object) -> None:
    """Have each committed write to `tables` end the entries whose fetchers read what it changed.

    `tables` is a `MetaData`, a table, a mapped class, or a list of those. Call this at start-up, for
    each engine, in every process that reads or writes them.
    """
    watch_engine(engine, cache, tables, _hold_until_commit)


def _hold_until_commit(connection: Connection, pending: PendingChanges) -> None:
    if transaction := _transaction_of(connection):
        transaction.sessions.add(_State(invalidations=[pending]))


def invalidate_on_commit(
    session: Session | AsyncSession | scoped_session[Any] | async_scoped_session[Any],
    cache: Cache,
    *,
    keys: str | Collection[str] = (),
    tags: str | Collection[str] = (),
) -> None:
    """Delete `keys` and invalidate `tags` when the session commits, before its `commit` returns.

    If the session has joined a connection's transaction, they wait for the commit of that. A
    rollback drops them. If the session has nothing to commit, its commit may be over already, so
    they also take effect now. A cached function gives its keys, as in `keys=product.key(42)`.
    """
    is_scoped = _unwrapper(type(session)) is _session_in_scope  # type: ignore[arg-type]
    unwrapped = _unwrap(session() if is_scoped else session)  # type: ignore[operator]
    if not isinstance(unwrapped, Session) or not isinstance(cache, Cache):
        raise InvalidOption("`invalidate_on_commit` takes a session, and then a cache")
    invalidation = _Invalidation(cache, _texts(keys, "keys"), _texts(tags, "tags"))
    state = _state_of(unwrapped)
    state.invalidations.append(invalidation)
    for transaction in _outer_transactions(unwrapped):
        transaction.sessions.add(state)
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
        steps: list[Step[Any]] = []
        if self.keys:
            steps.append(self.cache._invalidate(View.delete_many, self.keys))
        if self.tags:
            steps.append(self.cache._invalidate(View.invalidate_tags, [self.tags]))
        return steps


@dataclass(eq=False)
class _Transaction:
    """What is known of a connection's transaction."""

    is_async: bool
    is_open: bool = True
    has_written: bool = False
    snapshot: Snapshot = field(default_factory=Snapshot)
    functions: Functions = field(default_factory=Functions)
    #: The cache's own invalidations that were made meanwhile, to repeat after the commit.
    repeats: list[Callable[[], object]] = field(default_factory=list)
    #: The sessions that have run in it, whose invalidations wait for its commit.
    sessions: set[_State] = field(default_factory=set)


@dataclass(eq=False)
class _State:
    """What is known of a session's outermost transaction."""

    invalidations: list[_Invalidation | PendingChanges] = field(default_factory=list)
    transactions: set[_Transaction] = field(default_factory=set)
    is_committing: bool = False
    #: Like a transaction's, since the session may have yet to begin one.
    repeats: list[Callable[[], object]] = field(default_factory=list)


def _session_in_scope(scoped: Any) -> object:
    """Return a scoped session's current session, without making one."""
    try:
        return _unwrap(scoped()) if scoped.registry.has() else None
    except RuntimeError:
        return None


_STATE = "herdgate"
#: In a session's `info`, a moment before it loaded the oldest of its objects.
_LOADED_SINCE = "herdgate_loaded_since"
_UNWRAPPERS: dict[str, Callable[[Any], object]] = {
    "Session": lambda session: session,
    "AsyncSession": attrgetter("sync_session"),
    "scoped_session": _session_in_scope,
    "async_scoped_session": _session_in_scope,
    "Connection": lambda connection: connection,
    "AsyncConnection": attrgetter("sync_connection"),
    "Query": attrgetter("session"),
    # Every mapped object has one among its attributes.
    "InstanceState": attrgetter("session"),
}
_transactions: WeakKeyDictionary[RootTransaction, _Transaction] = WeakKeyDictionary()
#: The sessions that are in a transaction, and the transactions that have written. While there are
#: none, a hit need not look for any.
_active: WeakSet[Session | _Transaction] = WeakSet()
#: The sessions and the transactions that this thread or task has used.
_used: ContextVar[tuple[ref[Session | _Transaction], ...]] = ContextVar("herdgate.used", default=())


def _texts(given: str | Collection[str], name: str) -> list[str]:
    """Return the keys or tags as a list. Refuse now what would fail after the commit."""
    texts = list(given) if isinstance(given, Collection) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) and text for text in texts):
        raise InvalidKey(f"`{name}` must be a str or a list of them, and none may be empty")
    return texts


def _state_of(session: Session) -> _State:
    state: _State = session.info.get(_STATE) or session.info.setdefault(_STATE, _State())
    return state


def _transaction_of(connection: Connection) -> _Transaction | None:
    root = connection.get_transaction()
    if root is None:
        return None
    known = _transactions.get(root)
    return known or _transactions.setdefault(root, _Transaction(connection.dialect.is_async))


def _outer_transactions(session: Session) -> list[_Transaction]:
    """Return the transactions that the session joins when it is next used."""
    binds = [session.bind, *getattr(session, "binds", {}).values()]
    found = [_transaction_of(bind) for bind in binds if isinstance(bind, Connection)]
    return [transaction for transaction in found if transaction]


def _unwrap(value: object) -> object:
    """Return the `Session` or `Connection` that the value is or stands for, if any."""
    unwrapper = _unwrapper(type(value))  # type: ignore[arg-type]
    return unwrapper and unwrapper(value)


@lru_cache(maxsize=1024)
def _unwrapper(cls: type) -> Callable[[Any], object] | None:
    # Classes are matched by name, since the async classes cannot be imported without greenlet.
    names = [
        base.__name__ for base in cls.__mro__ if str(base.__module__).startswith("sqlalchemy.")
    ]
    return next(filter(None, map(_UNWRAPPERS.get, names)), None)


def _is_opaque(cls: type) -> bool:
    """Return whether the class is a library's own, and so holds no session of the caller's."""
    return str(cls.__module__).startswith(("sqlalchemy.", "herdgate.", "logging"))


def _reaches_writes(fetcher: object, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    if not _active:
        return False
    for value in within_reach(fetcher, (*args, *kwargs.values()), _is_opaque):
        if (unwrapped := _unwrap(value)) is not None and _has_written(unwrapped):
            return True
    return False


def _has_written(value: Any) -> bool:
    transactions: Iterable[_Transaction | None]
    if isinstance(value, Connection):
        transactions = [_transaction_of(value)]
    # Adding, changing or deleting an object begins a transaction.
    elif not value.in_transaction():
        transactions = _outer_transactions(value)
    elif value.new or value.deleted or value.dirty:
        return True
    else:
        transactions = [*_state_of(value).transactions, *_outer_transactions(value)]
    return any(each and each.is_open and each.has_written for each in transactions)


@event.listens_for(Engine, "before_cursor_execute")
def _before_statement(connection: Connection, _cursor: object, statement: str, *_: object) -> None:
    if fetch := current_fetch():
        private_if(fetch, _has_written, connection)
    if transaction := _transaction_of(connection):
        _remember(transaction)
        if is_write(statement):
            _note_write(transaction)
        else:
            driver = connection.connection.driver_connection
            transaction.functions.prepare(connection.dialect.name, driver)


@event.listens_for(Engine, "after_cursor_execute")
def _after_statement(connection: Connection, _cursor: object, statement: str, *_: object) -> None:
    transaction = _transaction_of(connection)
    if transaction is None or transaction.has_written:
        return
    postgresql = connection.connection if connection.dialect.name == "postgresql" else None
    if transaction.functions.have_written(statement, postgresql, connection.info):
        _note_write(transaction)
    # By default Python's SQLite driver begins no transaction for a query.
    if connection.dialect.name != "sqlite" or _is_in_sqlite_transaction(connection):
        transaction.snapshot.note_read(statement, postgresql)


def _is_in_sqlite_transaction(connection: Connection) -> bool:
    return getattr(connection.connection.driver_connection, "in_transaction", True)


def _remember(used: Session | _Transaction) -> None:
    if ref(used) not in _used.get():
        _used.set(tuple(map(ref, [*_in_use(), used])))


def _in_use() -> list[Session | _Transaction]:
    alive = filter(None, (each() for each in _used.get()))
    return [it for it in alive if (it.in_transaction() if isinstance(it, Session) else it.is_open)]


def _repeat_on_commit(invalidate: Callable[[], object]) -> None:
    """Have an invalidation made again when a transaction of this thread or task commits its writes."""
    for used in _in_use():
        (_state_of(used) if isinstance(used, Session) else used).repeats.append(invalidate)


def _repeat(transaction: _Transaction) -> None:
    lists = [transaction.repeats, *(state.repeats for state in transaction.sessions)]
    repeats = dict.fromkeys(each for repeats in lists for each in repeats)

    def repeat_all() -> None:
        for repeat in repeats:
            repeat()

    if repeats and transaction.is_async:
        # A thread keeps the loop free, and finishes also if the task is cancelled.
        await_only(asyncio.shield(asyncio.to_thread(repeat_all)))
    else:
        repeat_all()


def _note_write(transaction: _Transaction) -> None:
    transaction.has_written = True
    _active.add(transaction)


@event.listens_for(Engine, "rollback")
@event.listens_for(Engine, "rollback_twophase")
def _close(connection: Connection, *_: object) -> None:
    if transaction := _transaction_of(connection):
        transaction.is_open = False
        _active.discard(transaction)


@event.listens_for(Session, "do_orm_execute")
def _before_query(query: Any) -> None:
    _note_use(query.session)


def _note_use(session: Session) -> None:
    """Tell the current fetch that it uses a session, which answers from the objects that it holds.

    They may have changes that are not flushed, or have been loaded before an invalidation.
    """
    fetch = current_fetch()
    if fetch is None or session in fetch._checks:
        return
    private_if(fetch, _has_written, session)
    if session.identity_map and (session.in_transaction() or not session.expire_on_commit):
        fetch._read_as_of(session.info.get(_LOADED_SINCE, 0))


@event.listens_for(Session, "after_transaction_create")
def _begin(session: Session, transaction: SessionTransaction) -> None:
    _active.add(session)
    _remember(session)
    if transaction.parent is None and (session.expire_on_commit or not session.identity_map):
        session.info[_LOADED_SINCE] = moment()


@event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _transaction: object, connection: Connection) -> None:
    if transaction := _transaction_of(connection):
        state = _state_of(session)
        state.transactions.add(transaction)
        transaction.sessions.add(state)


@event.listens_for(Session, "before_commit")
@event.listens_for(Session, "after_commit")
def _note_commit(session: Session) -> None:
    """Note a commit, even one that raises, since that may have taken effect. Savepoints do not count."""
    if not session.in_nested_transaction():
        _state_of(session).is_committing = True


@event.listens_for(Session, "after_transaction_end")
def _end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is not None:
        return
    _active.discard(session)
    state = session.info.pop(_STATE, None)
    if state is None or not state.is_committing:
        return
    state.is_committing = False
    # A transaction that is still open is an outer one, whose own commit will invalidate.
    if not state.transactions or not all(each.is_open for each in state.transactions):
        _invalidate([state], any(each.is_async for each in state.transactions))


def _invalidate(sessions: Iterable[_State], is_async: bool) -> None:
    invalidations = [each for state in sessions for each in state.invalidations]
    # All are started before any is waited for, so that a cancelled task loses none.
    steps = [(each.cache._engine, step) for each in invalidations for step in each.start()]
    for engine, step in steps:
        if is_async:
            await_only(arun(engine, step))
        else:
            run(engine, step)


def _wrap_methods() -> None:
    """Wrap a connection's commit and reads of the identity map, for which there are no events."""
    commit, look_up = RootTransaction.commit, Session._identity_lookup

    @wraps(commit)
    def commit_and_invalidate(root: RootTransaction) -> None:
        transaction = _transactions.get(root)
        if transaction is None or not transaction.is_open:
            return commit(root)
        try:
            return commit(root)
        finally:
            transaction.is_open = False
            _active.discard(transaction)
            # A session that is committing invalidates once all of its connections have.
            joined = [state for state in transaction.sessions if not state.is_committing]
            _invalidate(joined, transaction.is_async)
            if transaction.has_written:
                _repeat(transaction)

    @wraps(look_up)
    def note_and_look_up(session: Session, *args: Any, **kwargs: Any) -> Any:
        _note_use(session)
        return look_up(session, *args, **kwargs)

    RootTransaction.commit = commit_and_invalidate  # type: ignore[assignment, method-assign]
    Session._identity_lookup = note_and_look_up  # type: ignore[assignment, method-assign]


_wrap_methods()
private_when.append(_reaches_writes)
invalidation_hooks.append(_repeat_on_commit)
final_when.append(lambda error: isinstance(error, NoResultFound))
