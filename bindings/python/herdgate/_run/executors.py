"""Makes the work that a fetcher gives to a thread pool count as part of its fetch.

The standard pools copy no context variables, so a cached call made there would pass up neither its
key nor its tags. Only the fetch is handed over, and only for that one piece of work.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

from .._native import CURRENT_FETCH, Fetch

_POOL_METHODS = (
    "apply_async",
    "imap",
    "imap_unordered",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
)


def follow_executors(module: ModuleType) -> None:
    """Wrap `ThreadPoolExecutor.submit`, which `map` and `loop.run_in_executor` call too."""
    submit = module.ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_in_fetch(self: object, fn: Any, /, *args: object, **kwargs: object) -> object:
        fetch = CURRENT_FETCH.get()
        if fetch is not None and fetch.running and not _uses_interpreters(self):
            fn = partial(_run_in, fetch, fn)
        return submit(self, fn, *args, **kwargs)

    module.ThreadPoolExecutor.submit = submit_in_fetch


def follow_pools(module: ModuleType) -> None:
    """Wrap the methods of `multiprocessing.pool.ThreadPool`."""
    for name in _POOL_METHODS:
        setattr(module.ThreadPool, name, _pool_method(getattr(module.ThreadPool, name)))


def _pool_method(method: Callable[..., object]) -> Callable[..., object]:
    @wraps(method)
    def method_in_fetch(self: object, func: Any, *args: object, **kwargs: object) -> object:
        fetch = CURRENT_FETCH.get()
        if fetch is not None and fetch.running:
            func = partial(_run_in, fetch, func)
        return method(self, func, *args, **kwargs)

    return method_in_fetch


def _run_in(fetch: Fetch, work: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    outer = CURRENT_FETCH.set(fetch)
    try:
        return work(*args, **kwargs)
    finally:
        CURRENT_FETCH.reset(outer)


def _uses_interpreters(executor: object) -> bool:
    """Return whether this is the subclass of Python 3.14 that pickles its work for other interpreters."""
    return any(cls.__name__ == "InterpreterPoolExecutor" for cls in type(executor).__mro__)
