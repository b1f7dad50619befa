"""Turns what is given to `watch` into tables and foreign keys."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapper
from sqlalchemy.sql.util import find_tables

from ..._errors import InvalidOption
from ..watch import ForeignKey, Table

_INERT = (None, "RESTRICT", "NO ACTION")


def tables_in(given: Any) -> set[sa.Table]:
    """Return the tables of a `MetaData`, a table, a mapped class or a list of those."""
    is_list = isinstance(given, Iterable) and not isinstance(given, (str, type))
    tables = {table for each in (given if is_list else [given]) for table in _tables_of(each)}
    if not tables:
        raise InvalidOption("`watch` was given no tables; import the models before calling it")
    return tables


def describe(table: sa.Table) -> Table:
    """Return a table's name and key. A `TypeDecorator` may store its values in any way."""
    key, *others = [*table.primary_key.columns] or [None]
    if key is None or others or not isinstance(key.type, (sa.Integer, sa.Uuid)):
        return Table(table.name)
    if isinstance(key.type, sa.Uuid):
        return Table(table.name, key.name, "uuid")
    return Table(table.name, key.name, "serial" if key is table.autoincrement_column else "integer")


def foreign_keys(tables: set[sa.Table]) -> list[ForeignKey]:
    """Return the foreign keys of every table that shares a `MetaData` with these."""
    related = {other for table in tables for other in table.metadata.tables.values()}
    return [_describe_key(table, key) for table in related for key in table.foreign_keys]


def _describe_key(table: sa.Table, key: sa.ForeignKey) -> ForeignKey:
    try:
        parent, column = key.column.table.name, key.column.name
    except sa.exc.NoReferenceError:
        *_schema, parent, column = key.target_fullname.split(".")
    on_delete, on_update = (action and action.upper() for action in (key.ondelete, key.onupdate))
    updated = [] if on_update in _INERT else [column]
    return ForeignKey(table.name, parent, on_delete not in _INERT, updated)


def _tables_of(given: Any) -> Iterator[sa.Table]:
    mapper = sa.inspect(given, raiseerr=False)
    if isinstance(given, sa.Table):
        yield given
    elif isinstance(mapper, Mapper):
        # A query for a class can return its subclasses, and join its many-to-many tables.
        for each in mapper.self_and_descendants:
            links = [it.secondary for it in each.relationships if it.secondary is not None]
            found = [table for source in (*each.tables, *links) for table in find_tables(source)]
            yield from (table for table in found if isinstance(table, sa.Table))
    elif isinstance(metadata := getattr(given, "metadata", given), sa.MetaData):
        yield from metadata.tables.values()
    else:
        raise InvalidOption(f"`watch` takes a MetaData, tables or mapped classes, not {given!r}")
