"""Reads the core's metrics for the exporters, at no cost to a hit."""

from __future__ import annotations

from typing import NamedTuple

from ._cache import Cache
from ._errors import InvalidOption
from ._native import HISTOGRAM_BOUNDS, blank_metrics_by_name

#: The label `le` of a histogram's buckets.
BUCKETS = [*map(str, HISTOGRAM_BOUNDS), "+Inf"]


class Metric(NamedTuple):
    """What the series of one name have in common."""

    name: str
    help: str
    #: "counter", "gauge" or "histogram". All add up over processes.
    kind: str
    label_names: tuple[str, ...]


#: For each metric, the values by their labels. A counter or a gauge has one value. A histogram has
#: the count of each of `BUCKETS`, and then the sum.
Readings = dict[Metric, dict[tuple[str, ...], list[float]]]


def all_metrics() -> list[Metric]:
    """Return every metric, also those that have no series before a call."""
    with Cache() as cache:
        series = cache._engine.metrics(None) + blank_metrics_by_name()
    metrics = [
        Metric(name, help_, kind, ("cache", *dict(labels)))
        for name, help_, kind, labels, _ in series
    ]
    return list(dict.fromkeys(metrics))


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

    def read(self, only: str | None = None) -> Readings:
        """Return this process's readings, or `only` one metric's. Caches with one name are added up."""
        readings: Readings = {}
        for cache, given in list(self._names.items()):
            engine = cache._engine
            for name, help_, kind, own_labels, values in engine.metrics(only):
                labels = {"cache": given or engine.namespace or "default", **dict(own_labels)}
                series = readings.setdefault(Metric(name, help_, kind, tuple(labels)), {})
                which = tuple(labels.values())
                if earlier := series.get(which):
                    values = [one + other for one, other in zip(earlier, values, strict=True)]
                series[which] = values
        return readings
