"""Reads `"watch"` from `CACHES` at start-up, since a process that only writes never makes a backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.utils.module_loading import import_string

from .._backend import HerdgateCache
from .._caches import read_through
from . import requests, statements
from .tables import foreign_keys, models_named, table_of


def install() -> None:
    """Watch what the settings name, now and after each `override_settings`."""
    setting_changed.connect(_follow_settings)
    _follow_settings("CACHES")


def _follow_settings(setting: str, **_details: object) -> None:
    if setting != "CACHES":
        return
    labels = {alias: _labels_of(entry) for alias, entry in settings.CACHES.items()}
    models = {model for each in labels.values() if each for model in models_named(each)}
    if not models:
        statements.stop()
        return
    caches = [read_through(alias) for alias, each in labels.items() if each]
    statements.start([table_of(model) for model in models], foreign_keys(), caches)
    requests.install()


def _labels_of(entry: Mapping[str, Any]) -> object:
    """Return the entry's `"watch"`. Test settings often keep OPTIONS for another backend."""
    labels = entry.get("OPTIONS", {}).get("watch")
    return labels if labels and issubclass(import_string(entry["BACKEND"]), HerdgateCache) else None
