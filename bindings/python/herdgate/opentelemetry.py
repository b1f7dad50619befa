"""Exports a cache's metrics through OpenTelemetry."""

from __future__ import annotations

from functools import partial

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter

from ._cache import Cache
from ._metrics import Exported, Metric
from ._native import VERSION

__all__ = ["register_metrics"]

#: A meter keeps only the first callback for a name, so all of its caches share that.
_exported: dict[MeterProvider | None, Exported] = {}


def register_metrics(
    cache: Cache, *, name: str | None = None, meter_provider: MeterProvider | None = None
) -> None:
    """Export the cache's metrics with the attribute `cache`, which is `name` or else its namespace.

    They are read whenever `meter_provider` collects. The default is the global one, which may be
    set later.
    """
    caches = _exported.get(meter_provider) or Exported()
    caches.add(cache, name)
    if meter_provider in _exported:
        return
    _exported[meter_provider] = caches
    meter = get_meter("herdgate", VERSION, meter_provider)
    for metric in caches.read():
        callbacks = [partial(_observe, caches, metric)]
        if metric.is_counter:
            meter.create_observable_counter(metric.name, callbacks, description=metric.help)
        else:
            meter.create_observable_up_down_counter(metric.name, callbacks, description=metric.help)


def _observe(caches: Exported, metric: Metric, _options: CallbackOptions) -> list[Observation]:
    return [
        Observation(value, dict(zip(metric.label_names, labels, strict=True)))
        for labels, value in caches.read()[metric].items()
    ]
