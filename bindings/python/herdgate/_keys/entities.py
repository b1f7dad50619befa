"""Identifies a saved Django model or SQLAlchemy entity. Its row makes the key, and its loaded fields the variant."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .._errors import InvalidKey
from .._native import Template
from .._values.classes import name_of

#: Returns what names an instance's row, and the text of its variant; or `None` if it is not saved.
Saved = Callable[[Any], tuple[object, str] | None]

_FIELD = Template(["", ""], ["field"], True, "")
#: Whether an instance's fields are being read. Another instance among them counts only by its row.
_is_nested = ContextVar("herdgate.entity", default=False)


def saved_row(cls: type) -> Saved | None:
    """Return how to identify the class's instances, if it is an ORM's."""
    django = sys.modules.get("django.db.models.base")
    if django and issubclass(cls, django.Model):
        return _of_django(cls)
    return _of_sqlalchemy(cls) if hasattr(cls, "_sa_class_manager") else None


def refuse_unsaved(value: object) -> object:
    """Stand in for the parts of an instance that has no row."""
    raise InvalidKey(
        f"this {name_of(type(value))} is not saved, or was deleted, so no row identifies it and it "
        "cannot be part of a key. Save it first, or pass the fields that change the result"
    )


def _of_django(cls: Any) -> Saved:
    from django.db import connections
    from django.db.models.fields.files import FieldFile

    table, name = name_of(cls._meta.concrete_model), name_of(cls)
    is_own = _own_attributes(cls, {field.attname for field in cls._meta.concrete_fields})

    def fields(model: Any) -> dict[str, object]:
        # Reading a file field replaces its text with a `FieldFile`.
        loaded = {
            name: value.name if type(value) is not str and isinstance(value, FieldFile) else value
            for name, value in vars(model).items()
            if is_own(name)
        }
        # A `Prefetch` may filter what a relation gives.
        for relation, found in vars(model).get("_prefetched_objects_cache", {}).items():
            loaded[f"{relation}.all"] = getattr(found, "_result_cache", found)
        return loaded

    def saved(model: Any) -> tuple[object, str] | None:
        alias, pk = model._state.db, model.pk
        if model._state.adding or pk is None or (type(pk) is tuple and None in pk):
            return None
        # A replica's row is its primary's, so that invalidating with either reaches both.
        primary = connections.settings.get(alias, {}).get("TEST", {}).get("MIRROR") or alias
        return (table, primary, pk), _variant((name, alias), fields, model)

    return saved


def _of_sqlalchemy(cls: Any) -> Saved:
    from sqlalchemy import inspect
    from sqlalchemy.exc import UnboundExecutionError

    mapper = inspect(cls)
    table, name = name_of(mapper.base_mapper.class_), name_of(cls)
    is_own = _own_attributes(cls, set(mapper.column_attrs.keys()))

    def fields(entity: Any) -> dict[str, object]:
        return {name: value for name, value in vars(entity).items() if is_own(name)}

    def database(session: Any) -> object:
        try:
            bind = session.get_bind(mapper)
        except (UnboundExecutionError, AssertionError):
            # A sharded session needs more to choose, and its identity token names the shard.
            return None
        url = bind.engine.url
        schemas = bind.get_execution_options().get("schema_translate_map")
        return url.host, url.port, url.database, schemas and dict(schemas)

    def saved(entity: Any) -> tuple[object, str] | None:
        state = inspect(entity)
        if state.identity is None:
            return None
        # A detached entity does not know its database, and must still reach the key when it invalidates.
        source = state.session and database(state.session)
        row = table, state.identity_token, state.identity
        return row, _variant((name, source), fields, entity)

    return saved


def _own_attributes(cls: type, columns: set[str]) -> Callable[[str], bool]:
    """Return a test for columns, and for what a query or the program has added to an instance.

    The class's other members, such as relations and cached properties, only remember what was loaded.
    """
    members = {name for name in dir(cls) if name not in columns and _is_descriptor(cls, name)}
    return lambda name: name in columns or not (name.startswith("_") or name in members)


def _is_descriptor(cls: type, name: str) -> bool:
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return hasattr(type(member), "__get__")


def _variant(source: object, fields: Callable[[Any], dict[str, object]], instance: object) -> str:
    if _is_nested.get():
        return ""
    outer = _is_nested.set(True)
    try:
        loaded = sorted(fields(instance).items())
        try:
            return _FIELD.render((source, loaded))
        except InvalidKey:
            return _FIELD.render((source, [(name, _spell(value)) for name, value in loaded]))
    finally:
        _is_nested.reset(outer)


def _spell(value: object) -> object:
    """Describe any value. Equal values may have different pickles, which costs only a fetch."""
    try:
        return _FIELD.render(value)
    except InvalidKey:
        pass
    try:
        # Pickling a queryset would run it.
        is_lazy = hasattr(type(value), "_fetch_all")
        return pickle.dumps(value.query if is_lazy else value, 5)  # type: ignore[attr-defined]
    except Exception:
        # This is a handle, such as a request, and no data.
        return type(value)
