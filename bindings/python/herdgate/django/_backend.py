"""Django's cache API. Each method begins a native call, and `run` or `arun` takes its steps."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from hashlib import sha256
from inspect import isawaitable
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from asgiref.sync import sync_to_async
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache, default_key_func
from django.core.exceptions import SynchronousOnlyOperation

from .._errors import InvalidOption
from .._keys.batches import distinct_ids, distinct_keys, pairs
from .._native import CURRENT_FETCH, View
from .._run.awaiting import arun
from .._run.blocking import blocks_thread, run
from .._run.fetch import is_private
from .._web.recording import unrecorded
from ._instruments import SHOWN, is_instrumented, show
from ._shared import refuse_empty_location, shared_cache_for
from ._timeouts import seconds_of
from ._transactions import delete_on_commit, keep_on_commit
from ._watch.commits import has_pending_changes

if TYPE_CHECKING:
    from .._native import Step

T = TypeVar("T")
Timeout = float | None
Version = int | None
Tags = str | Collection[str] | None

# At four bytes a character, a longer key might pass the core's limit.
_LONGEST_KEY = 1024
_MISSING = object()


def _absent(advice: str) -> property:
    """Return a property whose `AttributeError` says what to use in place of a missing method."""

    def refuse(_backend: object) -> NoReturn:
        raise AttributeError(f"HerdgateCache has only Django's own cache API; {advice}")

    return property(refuse)


class HerdgateCache(BaseCache):
    """A replacement for Django's `RedisCache`, whose `get_or_set` runs one callable for all.

    Without `LOCATION` it is memory only. `OPTIONS` are the options of a `herdgate.Cache`.
    """

    delete_pattern = _absent("tag the entries, and call read_through().invalidate_tags(...)")
    keys = iter_keys = lock = ttl = _absent("keep a django-redis alias in CACHES for that")
    cached = get_or_fetch = health = invalidate_tags = ainvalidate_tags = stats = _absent(
        "it is a method of herdgate.django.read_through()"
    )
    inspect = pause = resume = stats_by_name = stats

    def __init__(self, location: object, params: dict[str, Any]) -> None:
        super().__init__(params)
        if location == "":
            refuse_empty_location(type(self), params)
        # Django would take "1h" for 300 seconds.
        given = params.get("timeout", params.get("TIMEOUT", self.default_timeout))
        ttl = self._ttl(given)
        self.default_timeout = None if ttl == math.inf else ttl
        self._shared = shared_cache_for(location, self.key_prefix, ttl, params.get("OPTIONS", {}))
        self._engine, self._hit = self._shared.engine, self._shared.read_through.hit
        self._errors = self._shared.errors
        self._is_instrumented = is_instrumented()

    def make_key(self, key: Any, version: Version = None) -> str:
        """Return Django's own key, in half the time."""
        if self.key_func is default_key_func:
            return f"{self.key_prefix}:{self.version if version is None else version}:{key!s}"
        return super().make_key(key, version)

    def get(self, key: Any, default: Any = None, version: Version = None) -> Any:
        if self._is_instrumented and (shown := SHOWN.get()):
            return shown[0]
        try:
            return run(self._engine, self._get(key, default, version))
        except self._errors.ignored:
            return default

    async def aget(self, key: Any, default: Any = None, version: Version = None) -> Any:
        try:
            return await arun(self._engine, self._get(key, default, version))
        except self._errors.ignored:
            return default

    def get_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        given = {self._key(key, version): key for key in distinct_ids(iter(keys))}
        with self._errors:
            found = run(self._engine, unrecorded(self._shared.reader.get_many, list(given)))
            return {given[key]: value for key, value in found.items()}
        return {}

    async def aget_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        given = {self._key(key, version): key for key in distinct_ids(iter(keys))}
        with self._errors:
            found = await arun(self._engine, unrecorded(self._shared.reader.get_many, list(given)))
            return {given[key]: value for key, value in found.items()}
        return {}

    def get_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Timeout = DEFAULT_TIMEOUT,
        version: Version = None,
        tags: Tags = None,
        name: str | None = None,
    ) -> Any:
        """Return the key's value. If there is none, one caller runs a callable `default` for all.

        `read_through().invalidate_tags` ends the value by any of its `tags`. `name` labels the call
        in metrics, spans and pauses.
        """
        if not callable(default):
            if not tags:
                return super().get_or_set(key, default, timeout, version)
            default = partial(_itself, default)
        # A key that has a ticket was checked on its way to it.
        made = self.make_key(key, version)
        value = (
            self._hit_with(made, default, tags, name) if tags or name else self._hit(made, default)
        )
        if value is not ...:
            return self._shown(key, value, None) if self._is_instrumented else value
        made, view = self._checked(made), self._view_named(name)
        fetcher = _Fetcher(default, self._ttl(timeout))
        if is_private(default):
            value = run(self._engine, self._get_in_transaction(view, made, tags))
            value = fetcher.run_privately() if value is _MISSING else value
        else:
            value = run(self._engine, view.lookup(made, tags, blocks_thread(), False), fetcher.run)
            value = run(self._engine, fetcher.read_back(view, made, tags, value))
        return self._shown(key, value, fetcher)

    async def aget_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Timeout = DEFAULT_TIMEOUT,
        version: Version = None,
        tags: Tags = None,
        name: str | None = None,
    ) -> Any:
        """Like `get_or_set`. `default` may be an `async def` too."""
        if not callable(default):
            if not tags:
                value = await self.aget(key, _MISSING, version)
                if value is not _MISSING:
                    return value
                await self.aadd(key, default, timeout, version)
                return await self.aget(key, default, version)
            default = partial(_itself, default)
        made = self.make_key(key, version)
        value = (
            self._hit_with(made, default, tags, name) if tags or name else self._hit(made, default)
        )
        if value is not ...:
            return self._shown(key, value, None) if self._is_instrumented else value
        made, view = self._checked(made), self._view_named(name)
        fetcher = _Fetcher(default, self._ttl(timeout))
        if is_private(default):
            value = await arun(self._engine, self._get_in_transaction(view, made, tags))
            if value is _MISSING and isawaitable(value := fetcher.run_privately()):
                value = await value
        else:
            value = await arun(self._engine, view.lookup(made, tags, False, False), fetcher.arun)
            value = await arun(self._engine, fetcher.read_back(view, made, tags, value))
        return self._shown(key, value, fetcher)

    def set(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> None:
        if self._is_instrumented and SHOWN.get():
            return
        view = self._shared.writer(self._ttl(timeout))
        with self._errors:
            run(self._engine, view.set(self._key_to_set(key, version), value, None))

    async def aset(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> None:
        view, value = self._shared.writer(self._ttl(timeout)), await _evaluated(value)
        with self._errors:
            await arun(self._engine, view.set(self._key_to_set(key, version), value, None))

    def set_many(
        self, data: Mapping[Any, Any], timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> list[Any]:
        with self._errors:
            run(self._engine, self._set_many(data, timeout, version))
            return []
        return list(data)

    async def aset_many(
        self, data: Mapping[Any, Any], timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> list[Any]:
        await _evaluated(list(data.values()))
        with self._errors:
            await arun(self._engine, self._set_many(data, timeout, version))
            return []
        return list(data)

    def add(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> bool:
        with self._errors:
            return run(self._engine, self._add(key, value, timeout, version))
        return False

    async def aadd(
        self, key: Any, value: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> bool:
        value = await _evaluated(value)
        with self._errors:
            return await arun(self._engine, self._add(key, value, timeout, version))
        return False

    def touch(self, key: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None) -> bool:
        view = self._shared.writer(self._ttl(timeout))
        with self._errors:
            return run(self._engine, view.touch(self._key(key, version)))
        return False

    async def atouch(
        self, key: Any, timeout: Timeout = DEFAULT_TIMEOUT, version: Version = None
    ) -> bool:
        view = self._shared.writer(self._ttl(timeout))
        with self._errors:
            return await arun(self._engine, view.touch(self._key(key, version)))
        return False

    def incr(self, key: Any, delta: int = 1, version: Version = None) -> Any:
        """Return the new count, or `None` if Redis has failed under `ignore_exceptions`."""
        try:
            step = self._shared.writer().incr_existing(self._key(key, version), delta)
            return _counted(key, run(self._engine, step))
        except self._errors.ignored:
            return None

    async def aincr(self, key: Any, delta: int = 1, version: Version = None) -> Any:
        try:
            step = self._shared.writer().incr_existing(self._key(key, version), delta)
            return _counted(key, await arun(self._engine, step))
        except self._errors.ignored:
            return None

    def delete(self, key: Any, version: Version = None) -> bool:
        with self._errors:
            return run(self._engine, self._delete([key], version))[1] > 0
        return False

    async def adelete(self, key: Any, version: Version = None) -> bool:
        with self._errors:
            return (await arun(self._engine, self._delete([key], version)))[1] > 0
        return False

    def delete_many(self, keys: Iterable[Any], version: Version = None) -> None:
        with self._errors:
            run(self._engine, self._delete(keys, version))

    async def adelete_many(self, keys: Iterable[Any], version: Version = None) -> None:
        with self._errors:
            await arun(self._engine, self._delete(keys, version))

    def clear(self) -> bool:  # type: ignore[override]
        """End every entry of this cache's namespace, and nothing else on its Redis."""
        with self._errors:
            return run(self._engine, self._shared.writer().clear())
        return False

    async def aclear(self) -> bool:  # type: ignore[override]
        """Like `clear`."""
        with self._errors:
            return await arun(self._engine, self._shared.writer().clear())
        return False

    async def aclose(self, **kwargs: Any) -> None:
        """Do nothing, like `close`: the core outlives every request."""

    def _key(self, key: Any, version: Version) -> str:
        return self._checked(self.make_key(key, version))

    def _checked(self, made: str) -> str:
        self.validate_key(made)
        if len(made) > _LONGEST_KEY:
            return f"sha256:{sha256(made.encode()).hexdigest()}"
        return made

    def _ttl(self, timeout: Any) -> float:
        if timeout is DEFAULT_TIMEOUT:
            timeout = self.default_timeout
        if timeout is None:
            return math.inf
        try:
            # The timeout is cut to whole seconds, as `RedisCache` has it.
            return max(0, int(timeout))
        except (OverflowError, TypeError, ValueError):
            if (seconds := seconds_of(timeout)) is not None:
                return seconds
        raise InvalidOption(
            f'a timeout must be seconds, a timedelta, text such as "5m" or None; got {timeout!r}'
        )

    def _get_in_transaction(self, view: View, key: str, tags: Tags) -> Any:
        """Begin a read, unless it is paused or may predate this transaction's watched writes."""
        if view.is_paused or (self._shared.watches and has_pending_changes()):
            return _MISSING
        return view.tagged(tags).get(key, _MISSING)

    def _get(self, key: Any, default: Any, version: Version) -> Step[Any]:
        """Begin a read that is not recorded, so that a session's or throttle's write ends no page."""
        return unrecorded(self._shared.reader.get, self._key(key, version), default)

    def _view_named(self, name: str | None) -> View:
        return self._shared.named(name) if name else self._shared.read_through

    def _hit_with(self, key: str, default: object, tags: Tags, name: str | None) -> Any:
        if not tags:
            return self._shared.named(name).hit(key, default)
        options = {**self._shared.read_through_options, "tags": tags}
        if name:
            options["name"] = name
        return self._engine.hit(key, options, default)

    def _shown(self, key: object, value: T, fetcher: _Fetcher | None) -> T:
        """Show a `get_or_set` to any tool that watches this backend, and return its value."""
        if self._is_instrumented:
            is_hit = fetcher is None or not fetcher.has_run
            show(self, key, value, is_hit=is_hit, is_stored=bool(fetcher and fetcher.is_stored))
        return value

    def _key_to_set(self, key: Any, version: Version) -> str:
        """Return the key, whose new value no earlier `delete` may end when it is repeated."""
        made = self._key(key, version)
        keep_on_commit(self._shared.cache, made)
        return made

    def _set_many(self, data: Mapping[Any, Any], timeout: Timeout, version: Version) -> Step[bool]:
        items = [(self._key_to_set(key, version), value) for key, value in pairs(data)]
        return self._shared.writer(self._ttl(timeout)).set_many(items, None)

    def _add(self, key: Any, value: Any, timeout: Timeout, version: Version) -> Step[bool]:
        made = self._key_to_set(key, version)
        self._shared.note_added(made)
        return self._shared.writer(self._ttl(timeout)).add(made, value, None)

    def _delete(self, keys: Iterable[Any], version: Version) -> Step[tuple[bool, int]]:
        made = distinct_keys(self._key(key, version) for key in keys)
        # By the commit, a lock that is released here may be somebody else's.
        delete_on_commit(self._shared.cache, filterfalse(self._shared.may_be_lock, made))
        return self._shared.writer().delete_many(made)


def _itself(value: T) -> T:
    return value


class _Fetcher:
    """The fetcher of a `get_or_set`. It gives any result the whole timeout, `None` too."""

    def __init__(self, default: Callable[[], object], ttl: float) -> None:
        self.has_run = self.is_stored = False
        self._default = default
        self._ttl = ttl

    def run(self) -> object:
        fetch = CURRENT_FETCH.get()
        assert fetch is not None
        fetch.set(ttl=self._ttl)
        self.has_run = True
        return self._default()

    def run_privately(self) -> object:
        self.has_run = True
        return self._default()

    def read_back(self, view: View, key: str, tags: Tags, value: object) -> Any:
        """Begin to read what this stored. A `set` that raced with it has won, and is returned too."""
        # A pause stores nothing, and a plain read would find the entry from before it.
        self.is_stored = self.has_run and not view.is_paused
        return view.tagged(tags).get(key, value) if self.is_stored else value

    async def arun(self) -> object:
        value = self.run()
        return await _evaluated(await value if isawaitable(value) else value)


async def _evaluated(value: T) -> T:
    """Run the queries of any lazy `QuerySet` on a thread, before pickling runs them on the loop."""
    try:
        pickle.dumps(value)
    except SynchronousOnlyOperation:
        await sync_to_async(pickle.dumps)(value)
    except Exception:
        # The codec will refuse the value, unless it is the user's own and can do better.
        pass
    return value


def _counted(key: object, count: int | None) -> int:
    if count is None:
        raise ValueError(f"Key '{key}' not found.")
    return count
