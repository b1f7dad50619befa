"""Tags a fetch with the objects that a session gives it from memory, and with those that they lead to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Column, Engine, Table, event, inspect
from sqlalchemy.orm import InstanceState, Mapper, ORMExecuteState, Session
from sqlalchemy.sql.util import find_tables

from ..._native import CURRENT_FETCH, Fetch, Watch

#: In a session's `info`, the `_Walk` of the last fetch that used it.
_WALK = "herdgate_walk"

_watches: WeakKeyDictionary[Engine, list[Watch]] = WeakKeyDictionary()


def follow(engine: Engine, watch: Watch) -> None:
    """Tag the rows of these watched tables for as long as the engine lives."""
    _watches.setdefault(engine, []).append(watch)
    _install()


@cache
def _install() -> None:
    look_up = Session._identity_lookup

    @wraps(look_up)
    def look_up_and_tag(session: Session, *args: Any, **kwargs: Any) -> Any:
        found = look_up(session, *args, **kwargs)
        if (fetch := CURRENT_FETCH.get()) and (state := inspect(found, raiseerr=False)):
            _walk_of(session, fetch).add(fetch, [state])
        return found

    Session._identity_lookup = look_up_and_tag  # type: ignore[assignment, method-assign]
    event.listen(Session, "do_orm_execute", _before_query)


def _before_query(query: ORMExecuteState) -> None:
    """A query covers the rows that it returns, but not what was loaded into their objects before."""
    if (fetch := CURRENT_FETCH.get()) is None:
        return
    walk = _walk_of(query.session, fetch)
    if not walk.has_queried:
        walk.has_queried = True
        for state in query.session.identity_map.all_states():
            walk.add(fetch, walk.add_loaded(fetch, state))
    # The parent of a lazy load gives the query its parameters.
    if query.is_select and query.lazy_loaded_from is not None:
        walk.add(fetch, [query.lazy_loaded_from])


def _walk_of(session: Session, fetch: Fetch) -> _Walk:
    walk: _Walk | None = session.info.get(_WALK)
    if walk is None or walk.began != fetch._began:
        walk = session.info[_WALK] = _Walk(fetch._began)
    return walk


class _Walk:
    """What one fetch has been tagged with, of one session's objects."""

    def __init__(self, began: int) -> None:
        self.began = began
        self.has_queried = False
        self._seen: set[object] = set()

    def add(self, fetch: Fetch, states: Iterable[InstanceState[Any]]) -> None:
        """Tag these objects' rows, and all that can be reached from them without a query."""
        waiting = list(states)
        while waiting:
            state = waiting.pop()
            if state.key is None or state.key in self._seen:
                continue
            self._seen.add(state.key)
            identity = state.key[1]
            for table, is_keyed in _tables_of(state.mapper):
                _add_row(fetch, table, identity[0] if is_keyed else None)
            waiting += self.add_loaded(fetch, state)

    def add_loaded(self, fetch: Fetch, state: InstanceState[Any]) -> list[InstanceState[Any]]:
        """Tag the tables behind an object's loaded attributes, and return the objects in those."""
        related: list[InstanceState[Any]] = []
        for name, tables, is_relationship in _derived_attributes(state.mapper):
            if name in state.dict:
                for table in tables:
                    _add_row(fetch, table, None)
                values = state.attrs[name].history.sum() if is_relationship else ()
                related += [inspect(value) for value in values if value is not None]
        return related


def _add_row(fetch: Fetch, table: str, key: object) -> None:
    for watches in list(_watches.values()):
        for watch in watches:
            watch.add_row(fetch, table, key)


@lru_cache(maxsize=1024)
def _tables_of(mapper: Mapper[Any]) -> list[tuple[str, bool]]:
    """Return each table's name, and whether its primary key is the object's identity."""

    def is_keyed(table: Any) -> bool:
        columns = [*table.primary_key, *mapper.primary_key]
        names = {prop.key for prop in mapper.column_attrs if set(prop.columns) & set(columns)}
        return len(columns) == 2 and len(names) == 1

    return [(table.name, isinstance(table, Table) and is_keyed(table)) for table in mapper.tables]


@lru_cache(maxsize=1024)
def _derived_attributes(mapper: Mapper[Any]) -> list[tuple[str, set[str], bool]]:
    """Return the attributes that other rows decide, with the tables in which any row may do so."""
    found = [
        (each.key, set(_names_in(each.columns)), False)
        for each in mapper.column_attrs
        if not all(isinstance(column, Column) for column in each.columns)
    ]
    for each in mapper.relationships:
        # A plain many-to-one depends only on its two rows.
        sources = [] if each._use_get else [each.target, each.secondary]
        found.append((each.key, set(_names_in(sources)), True))
    return found


def _names_in(clauses: Iterable[Any]) -> Iterator[str]:
    for clause in clauses:
        tables = [] if clause is None else find_tables(clause, check_columns=True)
        yield from (table.name for table in tables if isinstance(table, Table))
