"""Gives the read-through API of a backend in `CACHES`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any
from weakref import WeakSet

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.dummy import DummyCache
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from .._cache import Cache
from .._errors import InvalidOption
from .._native import Engine
from .._run.tracing import trace_with
from ._backend import HerdgateCache
from ._transactions import delete_on_rollback

_by_alias: dict[str, _BackendCache] = {}


def read_through(alias: str = DEFAULT_CACHE_ALIAS) -> Cache:
    """Return the `herdgate.Cache` of a backend in `CACHES`, for `@cached`, tags and `stats()`.

    It may be kept in a module's variable: it follows `override_settings`.
    """
    return _by_alias.get(alias) or _by_alias.setdefault(alias, _BackendCache(alias))


class _BackendCache(Cache):
    """A cache whose engine belongs to a backend, and is found on first use."""

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._decorated = WeakSet()

    def configure(self, **options: Any) -> None:
        """Refuse, since the options are in Django's settings."""
        raise InvalidOption(f"this cache takes its options from CACHES[{self._alias!r}]")

    def set(self, key: str, value: object, **options: Any) -> bool:
        """Store a value, and delete it again if the open transaction is rolled back."""
        delete_on_rollback(self, [key])
        return super().set(key, value, **options)

    async def aset(self, key: str, value: object, **options: Any) -> bool:
        """Like `set`."""
        delete_on_rollback(self, [key])
        return await super().aset(key, value, **options)

    def set_many(self, values: Mapping[str, object], **options: Any) -> bool:
        """Like `set`, for each key of `values`."""
        delete_on_rollback(self, values)
        return super().set_many(values, **options)

    async def aset_many(self, values: Mapping[str, object], **options: Any) -> bool:
        """Like `set_many`."""
        delete_on_rollback(self, values)
        return await super().aset_many(values, **options)

    def close(self) -> None:
        """Only flush, since the backend goes on using the core."""
        self.flush()

    async def aclose(self) -> None:
        """Like `close`."""
        await self.aflush()

    def forget_engine(self) -> None:
        vars(self).pop("_engine", None)
        for decorated in list(self._decorated):
            decorated.unbind()

    @cached_property
    def _engine(self) -> Engine:  # type: ignore[override]
        backend = caches[self._alias]
        if isinstance(backend, HerdgateCache):
            trace_with(backend._engine, self._tracer)
            return backend._engine
        if isinstance(backend, DummyCache):
            return Cache(max_memory=0)._engine
        raise ImproperlyConfigured(
            f"CACHES[{self._alias!r}] is a {type(backend).__name__}: set its BACKEND to "
            '"herdgate.django.HerdgateCache", which needs no LOCATION to keep values in memory'
        )


@receiver(setting_changed)
def _follow_settings(setting: str, **_details: object) -> None:
    if setting == "CACHES":
        for cache in list(_by_alias.values()):
            cache.forget_engine()
