"""Exports a cache's metrics through `prometheus_client`."""

from __future__ import annotations

import atexit
import functools
import os
import threading
import time
from collections.abc import Iterator
from itertools import pairwise

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from ._cache import Cache
from ._metrics import BUCKETS, Exported, Metric, all_metrics
from ._native import HISTOGRAM_BOUNDS
from ._run.forks import register_at_fork

__all__ = ["register_metrics"]

#: Seconds between a worker's writes to its files.
_INTERVAL = 1.0

_Family = CounterMetricFamily | GaugeMetricFamily | HistogramMetricFamily
_FAMILIES: dict[str, type[_Family]] = {
    "counter": CounterMetricFamily,
    "gauge": GaugeMetricFamily,
    "histogram": HistogramMetricFamily,
}


def register_metrics(
    cache: Cache, *, name: str | None = None, registry: CollectorRegistry = REGISTRY
) -> None:
    """Export the cache's metrics with the label `cache`, which is `name` or else its namespace.

    They are read when `registry` is scraped. With `PROMETHEUS_MULTIPROC_DIR` set, this process and
    each one forked from it instead write theirs every second, for a `MultiProcessCollector`.
    """
    # The client still takes the name in lower case too.
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ or "prometheus_multiproc_dir" in os.environ:
        _writer().caches.add(cache, name)
    else:
        _collector(registry).caches.add(cache, name)


class _Collector:
    def __init__(self) -> None:
        self.caches = Exported()

    def collect(self) -> Iterator[_Family]:
        for metric, series in self.caches.read().items():
            family = _empty_family(metric)
            for labels, (*counts, value) in series.items():
                if isinstance(family, HistogramMetricFamily):
                    family.add_metric(labels, list(zip(BUCKETS, counts, strict=True)), value)
                else:
                    family.add_metric(labels, value)
            yield family

    def describe(self) -> list[_Family]:
        """Name the metrics, for scrapes that ask for some only."""
        return [_empty_family(metric) for metric in all_metrics()]


def _empty_family(metric: Metric) -> _Family:
    return _FAMILIES[metric.kind](metric.name, metric.help, labels=metric.label_names)


class _Writer:
    """Copies this process's readings to the files from which any worker answers a scrape."""

    def __init__(self) -> None:
        self.caches = Exported()
        self._instruments: dict[Metric, Counter | Gauge | Histogram] = {}
        self._start()
        atexit.register(self._write_last)
        # A fork in mid-write would leave the child with one of the client's locks held for good.
        register_at_fork(
            before=lambda: self._lock.acquire(),
            after_in_parent=lambda: self._lock.release(),
            after_in_child=self._start,
        )

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._written: dict[tuple[Metric, tuple[str, ...]], list[float]] = {}
        threading.Thread(target=self._work, name="herdgate-metrics", daemon=True).start()

    def _work(self) -> None:
        lock = self._lock
        # Under gevent this is a greenlet, which a child inherits beside its own.
        while lock is self._lock:
            time.sleep(_INTERVAL)
            self._write(is_last=False)

    def _write_last(self) -> None:
        # A uWSGI worker that has made no call still has its parent's readings.
        if self._pid == os.getpid():
            self._write(is_last=True)

    def _write(self, *, is_last: bool) -> None:
        with self._lock:
            # A series ends when `configure` changes a cache's namespace.
            readings = {series: [0.0] * len(values) for series, values in self._written.items()}
            for metric, series in self.caches.read().items():
                readings.update({(metric, labels): values for labels, values in series.items()})
            for (metric, labels), values in readings.items():
                earlier = self._written.get((metric, labels))
                if values == earlier and not is_last:
                    continue
                instrument = self._instrument(metric).labels(*labels)
                if isinstance(instrument, Gauge):
                    instrument.set(0 if is_last else values[0])
                elif isinstance(instrument, Counter):
                    instrument.inc(_growth(earlier, values)[0])
                else:
                    _add_to_histogram(instrument, _growth(earlier, values))
            self._written = readings

    def _instrument(self, metric: Metric) -> Counter | Gauge | Histogram:
        if metric not in self._instruments:
            self._instruments[metric] = _new_instrument(metric)
        return self._instruments[metric]


def _new_instrument(metric: Metric) -> Counter | Gauge | Histogram:
    described = metric.name, metric.help, metric.label_names
    if metric.kind == "counter":
        return Counter(*described, registry=None)
    if metric.kind == "gauge":
        return Gauge(*described, registry=None, multiprocess_mode="livesum")
    return Histogram(*described, registry=None, buckets=HISTOGRAM_BOUNDS)


def _growth(earlier: list[float] | None, values: list[float]) -> list[float]:
    """Return what the counts have gained. `configure` starts them again."""
    gains = [now - then for now, then in zip(values, earlier or values, strict=True)]
    return values if earlier is None or min(gains) < 0 else gains


def _add_to_histogram(histogram: Histogram, gains: list[float]) -> None:
    """Add whole buckets, for which the client has no public method. Its own are not cumulative."""
    *counts, seconds = gains
    for bucket, (below, count) in zip(histogram._buckets, pairwise([0.0, *counts]), strict=True):
        bucket.inc(max(0.0, count - below))
    histogram._sum.inc(seconds)


@functools.cache
def _collector(registry: CollectorRegistry) -> _Collector:
    collector = _Collector()
    registry.register(collector)
    return collector


@functools.cache
def _writer() -> _Writer:
    return _Writer()
