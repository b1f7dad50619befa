"""Records the cached calls that a request makes before its response is looked up."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from .._cache import Cache
from .._native import CURRENT_FETCH, View

T = TypeVar("T")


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
def recording_view() -> View:
    """Return the view to make a `Recording` with. It records the calls of every cache."""
    return Cache(max_memory=0)._engine.view({})
