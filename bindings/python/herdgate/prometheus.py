"""Exports a cache's metrics through `prometheus_client`."""

from __future__ import annotations

import atexit
import functools
import os
import threading
import time
from collections.abc import Iterator

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ._cache import Cache
from ._metrics import Exported, Metric
from ._run.forks import register_at_fork

__all__ = ["register_metrics"]

#: Seconds between a worker's writes to its files.
_INTERVAL = 1.0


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

    def collect(self) -> Iterator[CounterMetricFamily | GaugeMetricFamily]:
        for metric, series in self.caches.read().items():
            kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
            family = kind(metric.name, metric.help, labels=metric.label_names)
            for labels, value in series.items():
                family.add_metric(labels, value)
            yield family

    def describe(self) -> list[CounterMetricFamily | GaugeMetricFamily]:
        """Name the metrics, for scrapes that ask for some only."""
        sample = _Collector()
        with Cache() as cache:
            sample.caches.add(cache, None)
            return list(sample.collect())


class _Writer:
    """Copies this process's readings to the files from which any worker answers a scrape."""

    def __init__(self) -> None:
        self.caches = Exported()
        self._instruments: dict[Metric, Counter | Gauge] = {}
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
        self._written: dict[tuple[Metric, tuple[str, ...]], float] = {}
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
            readings = dict.fromkeys(self._written, 0.0)
            for metric, series in self.caches.read().items():
                readings.update({(metric, labels): value for labels, value in series.items()})
            for (metric, labels), value in readings.items():
                instrument = self._instrument(metric).labels(*labels)
                if isinstance(instrument, Gauge):
                    instrument.set(0 if is_last else value)
                else:
                    # `configure` starts the counters again.
                    earlier = self._written.get((metric, labels), 0)
                    instrument.inc(value - earlier if value >= earlier else value)
            self._written = readings

    def _instrument(self, metric: Metric) -> Counter | Gauge:
        if metric not in self._instruments:
            described = metric.name, metric.help, metric.label_names
            self._instruments[metric] = (
                Counter(*described, registry=None)
                if metric.is_counter
                else Gauge(*described, registry=None, multiprocess_mode="livesum")
            )
        return self._instruments[metric]


@functools.cache
def _collector(registry: CollectorRegistry) -> _Collector:
    collector = _Collector()
    registry.register(collector)
    return collector


@functools.cache
def _writer() -> _Writer:
    return _Writer()
