"""Exports a cache's metrics and spans through OpenTelemetry."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider, get_tracer

from ._cache import Cache
from ._errors import InvalidOption
from ._metrics import BUCKETS, Exported, Metric, all_metrics
from ._native import CURRENT_FETCH, VERSION, Trace
from ._run.tracing import trace_with

__all__ = ["register_metrics", "register_tracing"]

#: How early an event loop's timer may fire.
_TIMER_SECONDS = 0.005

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
    for metric in all_metrics():
        # OpenTelemetry cannot observe a histogram. Sums that are not monotonic get no `_total` in
        # Prometheus, so these three arrive there under a histogram's own names.
        suffixes = ["_bucket", "_count", "_sum"] if metric.kind == "histogram" else [""]
        for suffix in suffixes:
            series, callbacks = metric.name + suffix, [partial(_observe, caches, metric, suffix)]
            if metric.kind == "counter":
                meter.create_observable_counter(series, callbacks, description=metric.help)
            else:
                meter.create_observable_up_down_counter(series, callbacks, description=metric.help)


def register_tracing(
    cache: Cache, keys: bool = False, *, tracer_provider: TracerProvider | None = None
) -> None:
    """Make spans for the cache's fetches, waits and calls to Redis. A memory hit has none.

    With `keys`, a span has its call's key, which may hold personal data. The default
    `tracer_provider` is the global one, which may be set later.
    """
    if not isinstance(cache, Cache) or type(keys) is not bool:
        raise InvalidOption(
            "`register_tracing` takes a herdgate.Cache (in Django, `read_through()`), "
            "and True or False as its `keys`"
        )
    cache._tracer = _Tracer(tracer_provider, keys)
    trace_with(cache._engine, cache._tracer)


def _observe(
    caches: Exported, metric: Metric, suffix: str, _options: CallbackOptions
) -> Iterator[Observation]:
    for labels, (*counts, value) in caches.read(metric.name).get(metric, {}).items():
        attributes = dict(zip(metric.label_names, labels, strict=True))
        if suffix == "_bucket":
            for bound, count in zip(BUCKETS, counts, strict=True):
                yield Observation(count, {**attributes, "le": bound})
        else:
            yield Observation(counts[-1] if suffix == "_count" else value, attributes)


class _Tracer:
    def __init__(self, provider: TracerProvider | None, shows_keys: bool) -> None:
        self._tracer = get_tracer("herdgate", VERSION, provider)
        self._shows_keys = shows_keys

    @contextmanager
    def fetch_span(self, trace: Trace, namespace: str) -> Iterator[None]:
        fetch = CURRENT_FETCH.get()
        # An exception's message may quote a key or a value, so only its class is recorded.
        with self._tracer.start_as_current_span(
            "herdgate.fetch",
            attributes=self._attributes(trace, namespace),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                span.set_attribute("error.type", type(error).__qualname__)
                _set_outcome(span, "error")
                raise
            except BaseException:
                # An awaited fetcher is cancelled at its deadline, which a loop's timer may round.
                is_late = fetch is not None and fetch.remaining < _TIMER_SECONDS
                _set_outcome(span, "timeout" if is_late else "cancelled")
                raise
            _set_outcome(span, "ok")

    def add_spans(self, trace: Trace, namespace: str) -> None:
        for name, is_redis, outcome, started, ended in trace.take_spans():
            attributes = self._attributes(trace, namespace)
            if is_redis:
                attributes["db.system"] = "redis"
            kind = SpanKind.CLIENT if is_redis else SpanKind.INTERNAL
            span = self._tracer.start_span(name, None, kind, attributes, start_time=started)
            _set_outcome(span, outcome)
            span.end(ended)

    def _attributes(self, trace: Trace, namespace: str) -> dict[str, str]:
        attributes = {"herdgate.name": trace.name, "herdgate.namespace": namespace}
        if self._shows_keys and trace.key is not None:
            attributes["herdgate.key"] = trace.key
        return attributes


def _set_outcome(span: Span, outcome: str) -> None:
    span.set_attribute("herdgate.outcome", outcome)
    if outcome in ("error", "timeout", "unconfirmed"):
        span.set_status(StatusCode.ERROR)
