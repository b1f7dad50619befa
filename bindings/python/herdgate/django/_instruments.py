"""Shows read-through calls to tools that wrap a backend's `get` and `set`, as Sentry and the debug toolbar do.

With Django's own backends, `get_or_set`, fragments and pages go through those two methods. Here each
is called once the real call has ended. It then only repeats that call's outcome, and touches no cache.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from django.core.cache import CacheHandler, caches
from django.core.cache.backends.base import BaseCache

#: While a call is being shown, this holds what its `get` returns.
SHOWN: ContextVar[tuple[object] | None] = ContextVar("herdgate.shown", default=None)


def is_instrumented() -> bool:
    """Return whether a tool sees each new backend, and so may wrap its methods."""
    return "__wrapped__" in CacheHandler.create_connection.__dict__


def show(backend: BaseCache, key: object, value: object, *, is_hit: bool, is_stored: bool) -> None:
    """Show a read, and the write that followed a miss."""
    if "get" not in vars(backend):
        return
    token = SHOWN.set((value if is_hit else None,))
    try:
        backend.get(key)
        if is_stored:
            backend.set(key, value)
    finally:
        SHOWN.reset(token)


def show_page(alias: str, view_name: str, response: Any) -> None:
    """Show the lookup that led to a response, which is described by its `Cache-Status`."""
    backend = caches[alias]
    if getattr(backend, "_is_instrumented", False):
        status = (
            response.get("Cache-Status", "").split("; ") if hasattr(response, "headers") else []
        )
        is_hit, is_stored = "hit" in status or "collapsed" in status, "stored" in status
        body = response.content if is_hit or is_stored else None
        show(backend, f"page:{view_name}", body, is_hit=is_hit, is_stored=is_stored)
