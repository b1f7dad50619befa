"""Records the cached calls that a request makes before its response is looked up."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from .._cache import Cache
from .._native import CURRENT_FETCH, View, record_reads

T = TypeVar("T")


class Recording:
    """Is the parent of this context's cached calls, from its creation until `end`."""

    def __init__(self) -> None:
        self.fetch = record_reads(_recorder())
        self._outer = CURRENT_FETCH.get()
        CURRENT_FETCH.set(self.fetch)

    def end(self) -> None:
        """Stop recording. This may be called again, also in a copy of the context."""
        # The whole request may have been made by a fetcher.
        if self._outer is not None and self._outer.running and self.fetch.running:
            self._outer._include(self.fetch)
        self.fetch._end_recording()
        if CURRENT_FETCH.get() is self.fetch:
            CURRENT_FETCH.set(self._outer)


def unrecorded(read: Callable[..., T], *arguments: Any) -> T:
    """Start a read that a fetch inherits from, but a recording does not."""
    fetch = CURRENT_FETCH.get()
    if fetch is None or not fetch._is_recording:
        return read(*arguments)
    token = CURRENT_FETCH.set(None)
    try:
        return read(*arguments)
    finally:
        CURRENT_FETCH.reset(token)


@cache
def _recorder() -> View:
    """A recording takes the calls of every cache, and begins before the response's own is known."""
    return Cache(max_memory=0)._engine.view({})
