"""Connects a call's steps to its cache's tracer. Only a traced cache's steps have a `Trace`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol
from weakref import WeakKeyDictionary

from .._native import Engine, Trace


class Tracer(Protocol):
    """Makes spans, as children of the current one."""

    def fetch_span(self, trace: Trace, namespace: str) -> AbstractContextManager[object]:
        """Return the span to enter around a fetcher."""

    def add_spans(self, trace: Trace, namespace: str) -> None:
        """Add the spans of a call that has ended."""


_tracers: WeakKeyDictionary[Engine, Tracer] = WeakKeyDictionary()


def trace_with(engine: Engine, tracer: Tracer | None) -> None:
    """Give the spans of the engine's later calls to `tracer`, if there is one."""
    if tracer is not None:
        _tracers[engine] = tracer
        engine.start_tracing()


class TracedCall:
    """One call's trace, with its fetcher in both forms."""

    def __init__(self, engine: Engine, trace: Trace, fetcher: Callable[..., object]) -> None:
        self._tracer, self._namespace = _tracers[engine], engine.namespace
        self._trace, self._fetcher = trace, fetcher

    def fetch(self, *arguments: object) -> object:
        with self._tracer.fetch_span(self._trace, self._namespace):
            return self._fetcher(*arguments)

    async def afetch(self, *arguments: object) -> object:
        # `inspect` is slow to import, and asyncio has loaded it by now.
        from inspect import isawaitable

        with self._tracer.fetch_span(self._trace, self._namespace):
            result = self._fetcher(*arguments)
            return await result if isawaitable(result) else result

    def end(self) -> None:
        self._tracer.add_spans(self._trace, self._namespace)
