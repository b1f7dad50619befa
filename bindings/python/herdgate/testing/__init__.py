"""For the tests of applications that use a cache.

A function that is given no caches works on all the open ones of the process, which includes those
behind Django's `CACHES`.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .._cache import Cache
from .._errors import HerdgateError, InvalidOption
from .._native import Engine
from .._reports import health_of
from .._run.blocking import run
from .._run.fetch import private_when
from .._run.process import engines
from .._typing import Duration

__all__ = ["advance_clock", "asettle", "pass_through", "reset", "settle"]

_POLL_SECONDS = 0.001


def advance_clock(by: Duration, *caches: Cache) -> None:
    """Make every entry older. A real Redis keeps its own time, so a cache on one is refused."""
    chosen = _engines(caches)
    for engine in chosen:
        if health_of(engine).redis != "none":
            raise InvalidOption(
                f"the cache {engine.namespace!r} is on Redis, whose clock cannot be advanced: "
                'give it the URL "memory://" in tests, or pass only the caches that are in memory'
            )
    for engine in chosen:
        engine.advance_clock(by)


def reset(*caches: Cache) -> None:
    """Empty each cache's namespace. No fetch that is under way can store its result."""
    for engine in _engines(caches):
        run(engine, engine.view({}).clear())


def settle(*caches: Cache, timeout: float = 30) -> None:
    """Wait until no fetch is under way, in the background or otherwise. `timeout` is in seconds."""
    for _ in _while_fetching(caches, timeout):
        time.sleep(_POLL_SECONDS)


async def asettle(*caches: Cache, timeout: float = 30) -> None:
    """Like `settle`, and it lets the fetches on this loop run."""
    for _ in _while_fetching(caches, timeout):
        await asyncio.sleep(_POLL_SECONDS)


@contextmanager
def pass_through() -> Iterator[None]:
    """Make every read-through call in the process run its fetcher, and store nothing.

    Results are still encoded and decoded, so a value that the cache would refuse fails the test.
    `get`, `set` and the like work as usual. It is a context manager, and a decorator of `def`s.
    """
    private_when.append(_always)
    try:
        yield
    finally:
        private_when.remove(_always)


def _always(_fetcher: object, _args: object, _kwargs: object) -> bool:
    return True


def _engines(caches: tuple[Cache, ...]) -> list[Engine]:
    if not all(isinstance(cache, Cache) for cache in caches):
        raise InvalidOption(
            "pass herdgate.Cache objects (in Django, `read_through()`), "
            "or none for all of the process's caches"
        )
    chosen = [cache._engine for cache in caches]
    return chosen or [engine for engine in list(engines) if not health_of(engine).closed]


def _while_fetching(caches: tuple[Cache, ...], timeout: float) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    while any(engine.stats()["flights"] for engine in _engines(caches)):
        if time.monotonic() > deadline:
            raise HerdgateError(
                f"a fetch is still under way after {timeout} s: let its fetcher end, "
                "or use `asettle` if it needs this thread's event loop"
            )
        yield
