"""Django's cache API. Each method starts a native call, and has `run` or `arun` finish it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache

from .._awaiting import arun
from .._blocking import blocks_thread, run
from .._fetch import is_private
from .._native import CURRENT_FETCH
from ._cores import core_for

if TYPE_CHECKING:
    from .._native import Step

Timeout = float | None
Version = int | None

# At four bytes a character, a longer key might pass the core's limit.
_LONGEST_KEY = 1024
_MISSING = object()


class HerdgateCache(BaseCache):
    """A replacement for Django's `RedisCache`, whose `get_or_set` runs one callable for all.

    Without `LOCATION` it is memory only. `OPTIONS` are the options of a `herdgate.Cache`.
    """

    def __init__(self, location: object, params: dict[str, Any]) -> None:
        super().__init__(params)
        options = params.get("OPTIONS", {})
        self._core = core_for(location, self.key_prefix, self._ttl(DEFAULT_TIMEOUT), options)
        self._engine = self._core.engine

    def get(self, key: Any, default: Any = None, version: Version = None) -> Any:
        return run(self._engine, self._core.reader.get(self._key(key, version), default))

    async def aget(self, key: Any, default: Any = None, version: Version = None) -> Any:
        return await arun(self._engine, self._core.reader.get(self._key(key, version), default))

    def get_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        given = {self._key(key, version): key for key in keys}
        found = run(self._engine, self._core.reader.get_many(list(given)))
        return {given[key]: value for key, value in found.items()}

    async def aget_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        given = {self._key(key, version): key for key in keys}
        found = await arun(self._engine, self._core.reader.get_many(list(given)))
        return {given[key]: value for key, value in found.items()}

    def get_or_set(
        self, key: Any, default: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> Any:
        """Return the key's value. If there is none, one caller runs a callable `default` for all."""
        if not callable(default):
            return super().get_or_set(key, default, timeout, version)
        key, view = self._key(key, version), self._core.filler
        if is_private():
            value = run(self._engine, view.get(key, _MISSING))
            return default() if value is _MISSING else value
        value = self._engine.hit(key, self._core.filling)
        if value is not ...:
            return value
        fetcher = _Fetcher(default, self._ttl(timeout))
        value = run(self._engine, view.lookup(key, None, blocks_thread(), False), fetcher)
        # A `set` that raced with the callable has won, and this caller gets its value too.
        return run(self._engine, view.get(key, value)) if fetcher.has_run else value

    async def aget_or_set(
        self, key: Any, default: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> Any:
        """Like `get_or_set`. `default` may be an `async def` too."""
        if not callable(default):
            value = await self.aget(key, _MISSING, version)
            if value is not _MISSING:
                return value
            await self.aadd(key, default, timeout, version)
            return await self.aget(key, default, version)
        key, view = self._key(key, version), self._core.filler
        if is_private():
            value = await arun(self._engine, view.get(key, _MISSING))
            if value is _MISSING and isawaitable(value := default()):
                return await value
            return value
        value = self._engine.hit(key, self._core.filling)
        if value is not ...:
            return value
        fetcher = _Fetcher(default, self._ttl(timeout))
        value = await arun(self._engine, view.lookup(key, None, False, False), fetcher)
        return await arun(self._engine, view.get(key, value)) if fetcher.has_run else value

    def set(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> None:
        run(self._engine, self._set([(key, value)], timeout, version))

    async def aset(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> None:
        await arun(self._engine, self._set([(key, value)], timeout, version))

    def set_many(
        self, data: Mapping[Any, Any], timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> list[Any]:
        run(self._engine, self._set(data.items(), timeout, version))
        return []

    async def aset_many(
        self, data: Mapping[Any, Any], timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> list[Any]:
        await arun(self._engine, self._set(data.items(), timeout, version))
        return []

    def add(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> bool:
        view = self._core.writer(self._ttl(timeout))
        return run(self._engine, view.add(self._key(key, version), value, None))

    async def aadd(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> bool:
        view = self._core.writer(self._ttl(timeout))
        return await arun(self._engine, view.add(self._key(key, version), value, None))

    def touch(self, key: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None) -> bool:
        view = self._core.writer(self._ttl(timeout))
        return run(self._engine, view.touch(self._key(key, version)))

    async def atouch(
        self, key: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> bool:
        view = self._core.writer(self._ttl(timeout))
        return await arun(self._engine, view.touch(self._key(key, version)))

    def incr(self, key: Any, delta: int = 1, version: Version = None) -> int:
        step = self._core.writer().incr_existing(self._key(key, version), delta)
        return _counted(key, run(self._engine, step))

    async def aincr(self, key: Any, delta: int = 1, version: Version = None) -> int:
        step = self._core.writer().incr_existing(self._key(key, version), delta)
        return _counted(key, await arun(self._engine, step))

    def delete(self, key: Any, version: Version = None) -> bool:
        return run(self._engine, self._delete([key], version))[1] > 0

    async def adelete(self, key: Any, version: Version = None) -> bool:
        return (await arun(self._engine, self._delete([key], version)))[1] > 0

    def delete_many(self, keys: Iterable[Any], version: Version = None) -> None:
        run(self._engine, self._delete(keys, version))

    async def adelete_many(self, keys: Iterable[Any], version: Version = None) -> None:
        await arun(self._engine, self._delete(keys, version))

    def clear(self) -> bool:  # type: ignore[override]
        """End every entry of this cache's namespace, and nothing else on its Redis."""
        return run(self._engine, self._core.writer().clear())

    async def aclear(self) -> bool:  # type: ignore[override]
        """Like `clear`."""
        return await arun(self._engine, self._core.writer().clear())

    async def aclose(self, **kwargs: Any) -> None:
        """Do nothing, like `close`: the core outlives every request."""

    def _key(self, key: Any, version: Version) -> str:
        made: str = self.make_and_validate_key(key, version)
        if len(made) > _LONGEST_KEY:
            return f"sha256:{sha256(made.encode()).hexdigest()}"
        return made

    def _ttl(self, timeout: Timeout) -> float:
        seconds = self.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        return math.inf if seconds is None else max(0, int(seconds))

    def _set(
        self, items: Iterable[tuple[Any, Any]], timeout: Timeout, version: Version
    ) -> Step[bool]:
        pairs = [(self._key(key, version), value) for key, value in items]
        return self._core.writer(self._ttl(timeout)).set_many(pairs, None)

    def _delete(self, keys: Iterable[Any], version: Version) -> Step[tuple[bool, int]]:
        return self._core.writer().delete_many([self._key(key, version) for key in keys])


class _Fetcher:
    """The fetcher of a `get_or_set`. It gives any result the whole timeout, `None` too."""

    def __init__(self, default: Callable[[], object], ttl: float) -> None:
        self.has_run = False
        self._default = default
        self._ttl = ttl

    def __call__(self) -> object:
        fetch = CURRENT_FETCH.get()
        assert fetch is not None
        fetch.set(ttl=self._ttl)
        self.has_run = True
        return self._default()


def _counted(key: object, count: int | None) -> int:
    if count is None:
        raise ValueError(f"Key '{key}' not found.")
    return count
