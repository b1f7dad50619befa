"""Takes the steps of a `refresh`, for the cache and for decorated functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from .._native import CURRENT_FETCH, Engine, Fetch
from .awaiting import arun
from .blocking import run

if TYPE_CHECKING:
    from .._native import Step

T = TypeVar("T")


class Expiring(Protocol):
    """The part of a `Cache` that a refresh uses."""

    _engine: Engine

    def expire(self, key: str) -> bool: ...

    async def aexpire(self, key: str) -> bool: ...


class Refresh:
    """One refresh of a key.

    A private result is not stored, as in a transaction that has written. The key is then expired
    instead, which the commit repeats, so that the old value does not outlive the refresh.
    """

    def __init__(
        self, cache: Expiring, key: str, fetcher: Callable[[], object], is_private: bool
    ) -> None:
        #: Whether the caller is known to be private. Its fetcher may yet turn out so.
        self._is_private = is_private
        self._cache, self._key, self._fetcher = cache, key, fetcher
        self._fetch: Fetch | None = None

    def run(self, step: Step[T]) -> T:
        value = run(self._cache._engine, step, self._call_fetcher)
        if self._was_private():
            self._cache.expire(self._key)
        return value

    async def arun(self, step: Step[T]) -> T:
        value = await arun(self._cache._engine, step, self._call_fetcher)
        if self._was_private():
            await self._cache.aexpire(self._key)
        return value

    def _was_private(self) -> bool:
        return self._is_private or (self._fetch is not None and self._fetch.private)

    def _call_fetcher(self) -> object:
        self._fetch = CURRENT_FETCH.get()
        return self._fetcher()
