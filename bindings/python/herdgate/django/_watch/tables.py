"""Turns the apps and models that `"watch"` names into tables and foreign keys."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import models

from ..._database.watch import ForeignKey, Table


def models_named(labels: object) -> list[Any]:
    """Return the models of a `"watch"` option, with their parents and many-to-many tables."""
    labels = [labels] if isinstance(labels, str) else labels
    if not isinstance(labels, (list, tuple, set)) or not all(type(it) is str for it in labels):
        raise ImproperlyConfigured(
            '"watch" in CACHES must be a list of apps and models, as in ["shop", "auth.User"]'
        )
    return [part for label in labels for model in _find(label) for part in _parts_of(model)]


def table_of(model: Any) -> Table:
    """Return a concrete model's table."""
    name, key = _table_name(model), model._meta.pk
    # The key of a child in multi-table inheritance refers to its parent's.
    target = key
    while target.is_relation:
        target = target.target_field
    if isinstance(key, models.AutoField):
        return Table(name, key.column, "serial")
    # A custom field may be stored as another type than its base class is.
    stored_as = target.get_internal_type()
    if stored_as.endswith(("IntegerField", "AutoField")):
        return Table(name, key.column, "integer")
    return Table(name, key.column, "uuid") if stored_as == "UUIDField" else Table(name)


def foreign_keys() -> list[ForeignKey]:
    """Return all of the project's foreign keys. Most cascades are Django's own statements."""
    return [
        ForeignKey(
            _table_name(model),
            _table_name(field.related_model),
            _may_cascade(model, field.remote_field.on_delete),
            [],
        )
        for model in apps.get_models(include_auto_created=True)
        for field in model._meta.local_fields
        if isinstance(field, models.ForeignKey) and isinstance(field.related_model, type)
    ]


def _may_cascade(model: Any, on_delete: object) -> bool:
    """Return whether the database may act on a delete, as it does for `DB_CASCADE` and its like."""
    is_left_to_database = on_delete is models.DO_NOTHING or hasattr(on_delete, "operation")
    return is_left_to_database or not model._meta.managed


def _find(label: str) -> list[Any]:
    for app in apps.get_app_configs():
        if label in (app.label, app.name):
            return list(app.get_models())
    try:
        return [apps.get_model(label)]
    except (LookupError, ValueError):
        known = ", ".join(sorted(app.label for app in apps.get_app_configs()))
        raise ImproperlyConfigured(
            f'"watch" in CACHES names {label!r}, which is neither an installed app nor a model '
            f'such as "auth.User". The apps are {known}'
        ) from None


def _parts_of(model: Any) -> Iterator[Any]:
    concrete = model._meta.concrete_model
    yield concrete
    yield from concrete._meta.get_parent_list()
    for field in concrete._meta.get_fields(include_hidden=True):
        if field.many_to_many:
            through = getattr(field, "through", None) or getattr(
                field.remote_field, "through", None
            )
            if isinstance(through, type):
                yield through


def _table_name(model: Any) -> str:
    """Return the name without its schema, which people write as in '"shop"."product"'."""
    name: str = model._meta.db_table
    return name.replace("`", '"').rpartition('"."')[2].strip('"')
