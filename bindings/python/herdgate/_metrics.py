"""Reads the core's metrics for the exporters, at no cost to a hit."""

from __future__ import annotations

from typing import NamedTuple

from ._cache import Cache
from ._errors import InvalidOption


class Metric(NamedTuple):
    """What the series of one name have in common."""

    name: str
    help: str
    #: Whether it is a counter or a gauge. Both add up over processes.
    is_counter: bool
    label_names: tuple[str, ...]


#: For each metric, the values by their labels.
Readings = dict[Metric, dict[tuple[str, ...], float]]


class Exported:
    """The caches of one registry or meter provider."""

    def __init__(self) -> None:
        self._names: dict[Cache, str | None] = {}

    def add(self, cache: Cache, name: str | None) -> None:
        """Export a cache under a name, or else under whatever its namespace is when it is read."""
        if not isinstance(cache, Cache) or not (name is None or isinstance(name, str)):
            raise InvalidOption(
                "`register_metrics` takes a herdgate.Cache (in Django, `read_through()`), "
                "and a str as its `name`"
            )
        self._names[cache] = name

    def read(self) -> Readings:
        """Return this process's readings. Caches with one name are added up."""
        readings: Readings = {}
        for cache, given in list(self._names.items()):
            engine = cache._engine
            for name, help_, is_counter, label, value in engine.metrics():
                labels = {"cache": given or engine.namespace or "default"}
                labels.update([label] if label else [])
                series = readings.setdefault(Metric(name, help_, is_counter, tuple(labels)), {})
                values = tuple(labels.values())
                series[values] = series.get(values, 0) + value
        return readings
