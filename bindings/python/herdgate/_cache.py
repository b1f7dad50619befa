"""The public `Cache`. Each method begins a native call, and `run` or `arun` takes its steps."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload
from weakref import WeakSet

from ._errors import InvalidOption
from ._keys.batches import distinct_keys, pairs, requests
from ._native import Engine, View
from ._reports import Health, Inspection, Stats, health_of
from ._run.awaiting import arun
from ._run.blocking import blocks_thread, run
from ._run.fetch import is_private
from ._run.forks import notice_fork
from ._run.logins import LoginSource, start_listener
from ._run.logs import forward_logs
from ._run.process import deliver_at_exit, engines
from ._run.refreshes import Refresh
from ._run.tracing import Tracer, trace_with
from ._values.codecs import Codecs

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._decorator.function import Decorated
    from ._native import Step
    from ._typing import CachedFunction, CacheOptions, Decorator, Duration, Options, P

T = TypeVar("T")
Id = TypeVar("Id")

#: Each hook is called after an invalidation has begun, with a function that repeats it. Django's
#: hook calls that function when the open transaction commits.
invalidation_hooks: list[Callable[[Callable[[], object]], None]] = []


class Cache:
    """A read-through cache: however many callers ask for a key at once, one of them fetches it.

    `Cache()` keeps values in memory. With `redis=` and `namespace=` a whole fleet shares them, and
    shares each fetch. The options of single calls, such as `ttl=`, set the defaults. A cache is
    safe to use from any thread, event loop or forked child, and starts no thread until needed.
    """

    _tracer: Tracer | None = None

    def __init__(self, **options: Unpack[CacheOptions]) -> None:
        self._options: dict[str, Any] = {**options}
        self._engine = _new_engine(self._options)
        self._decorated: WeakSet[Decorated] = WeakSet()

    def configure(self, **options: Unpack[CacheOptions]) -> None:
        """Start afresh with `options` laid over the earlier ones. Decorated functions follow.

        This is for start-up, when settings are loaded after the decorators have run.
        """
        merged = {**self._options, **options}
        earlier, self._engine, self._options = self._engine, _new_engine(merged), merged
        trace_with(self._engine, self._tracer)
        for decorated in list(self._decorated):
            decorated.unbind()
        earlier.view({}).close()

    def get_or_fetch(self, key: str, fetcher: Callable[[], T], **options: Unpack[Options]) -> T:
        """Return the key's value. If there is none, one caller runs `fetcher` for all.

        Each caller gets its own copy, unless it passes `share=True`.
        """
        value: T = self._engine.hit(key, options, fetcher)
        if value is not ...:  # `hit` returns `...` for a miss.
            return value
        step: Step[T] = self._begin_lookup(key, fetcher, options, blocks_thread())
        return run(self._engine, step, fetcher)

    async def aget_or_fetch(
        self, key: str, fetcher: Callable[[], Awaitable[T]], **options: Unpack[Options]
    ) -> T:
        """Like `get_or_fetch`, and it shares fetches with it. `fetcher` runs in this task."""
        value: T = self._engine.hit(key, options, fetcher)
        if value is not ...:
            return value
        step: Step[T] = self._begin_lookup(key, fetcher, options, blocking=False)
        return await arun(self._engine, step, fetcher)

    def refresh(self, key: str, fetcher: Callable[[], T], **options: Unpack[Options]) -> T:
        """Fetch the key now and return its value, while all other callers keep the old one.

        It never takes the result of a fetch that began earlier. A failure raises, and keeps the old value.
        """
        step: Step[T] = self._begin_lookup(key, fetcher, options, blocks_thread(), refresh=True)
        return Refresh(self, key, fetcher, is_private(fetcher)).run(step)

    async def arefresh(
        self, key: str, fetcher: Callable[[], Awaitable[T]], **options: Unpack[Options]
    ) -> T:
        """Like `refresh`."""
        step: Step[T] = self._begin_lookup(key, fetcher, options, blocking=False, refresh=True)
        return await Refresh(self, key, fetcher, is_private(fetcher)).arun(step)

    def get_or_fetch_many(
        self,
        ids: Iterable[Id],
        fetcher: Callable[[list[Id]], Mapping[Id, T]],
        *,
        key: str | Callable[[Id], str] | None = None,
        **options: Unpack[Options],
    ) -> dict[Id, T]:
        """Return the values of `ids`, calling `fetcher` with those that nobody has or is fetching.

        `key` and `tags` are templates such as "product:{id}"; without `key` the ids are the keys.
        `fetcher` may run more than once. Ids that it omits are remembered as not found for
        `negative_ttl`, and left out of the result.
        """
        step = self._begin_lookup_many(ids, fetcher, key, options, blocks_thread())
        return run(self._engine, step, fetcher)

    async def aget_or_fetch_many(
        self,
        ids: Iterable[Id],
        fetcher: Callable[[list[Id]], Awaitable[Mapping[Id, T]]],
        *,
        key: str | Callable[[Id], str] | None = None,
        **options: Unpack[Options],
    ) -> dict[Id, T]:
        """Like `get_or_fetch_many`."""
        step = self._begin_lookup_many(ids, fetcher, key, options, blocking=False)
        return await arun(self._engine, step, fetcher)

    @overload
    def cached(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> CachedFunction[P, Coroutine[Any, Any, T], Coroutine[Any, Any, bool]]: ...

    @overload
    def cached(self, function: Callable[P, T], /) -> CachedFunction[P, T, bool]: ...

    @overload
    def cached(
        self,
        *,
        key: str | Callable[..., str] | None = None,
        ignore: Collection[str] = (),
        **options: Unpack[Options],
    ) -> Decorator: ...

    def cached(  # type: ignore[misc]
        self, function: Any = None, /, *, key: Any = None, ignore: Any = (), **options: Any
    ) -> Any:
        """Cache a function or method, `def` or `async def`, by its name and arguments.

        `ignore` names the parameters that do not change the result, such as a session. `key`
        replaces the derived key: a template such as "product:{id}", or a function of the same
        arguments. `tags` are templates too. Classes in the return annotation count as `types`.
        """
        from ._decorator.function import Decorated

        def decorate(function: Callable[..., object]) -> Callable[..., object]:
            decorated = Decorated(self, function, key, ignore, options)
            self._decorated.add(decorated)
            return decorated.wrapper()

        return decorate if function is None else decorate(function)

    def get(self, key: str, default: Any = None, **options: Unpack[Options]) -> Any:
        """Return the key's fresh value, or `default`."""
        return run(self._engine, self._engine.reader(options).get(key, default))

    async def aget(self, key: str, default: Any = None, **options: Unpack[Options]) -> Any:
        """Like `get`."""
        return await arun(self._engine, self._engine.reader(options).get(key, default))

    def get_many(self, keys: Iterable[str], **options: Unpack[Options]) -> dict[str, Any]:
        """Return the fresh values of those keys that have one."""
        return run(self._engine, self._engine.reader(options).get_many(distinct_keys(keys)))

    async def aget_many(self, keys: Iterable[str], **options: Unpack[Options]) -> dict[str, Any]:
        """Like `get_many`."""
        return await arun(self._engine, self._engine.reader(options).get_many(distinct_keys(keys)))

    def set(self, key: str, value: object, **options: Unpack[Options]) -> bool:
        """Store a value, which no fetch that is under way can replace.

        `False` means that Redis has not confirmed it yet: this process has the value, and the
        others will be told to drop the old one as soon as Redis answers.
        """
        return run(self._engine, self._writer(options).set(key, value, options.get("tags")))

    async def aset(self, key: str, value: object, **options: Unpack[Options]) -> bool:
        """Like `set`."""
        return await arun(self._engine, self._writer(options).set(key, value, options.get("tags")))

    def set_many(self, values: Mapping[str, object], **options: Unpack[Options]) -> bool:
        """Like `set`, for each key of `values`."""
        step = self._writer(options).set_many(pairs(values), options.get("tags"))
        return run(self._engine, step)

    async def aset_many(self, values: Mapping[str, object], **options: Unpack[Options]) -> bool:
        """Like `set_many`."""
        step = self._writer(options).set_many(pairs(values), options.get("tags"))
        return await arun(self._engine, step)

    def add(self, key: str, value: object, **options: Unpack[Options]) -> bool:
        """Store a value unless the key has one, and say whether it did. May raise `Unconfirmed`."""
        return run(self._engine, self._writer(options).add(key, value, options.get("tags")))

    async def aadd(self, key: str, value: object, **options: Unpack[Options]) -> bool:
        """Like `add`."""
        return await arun(self._engine, self._writer(options).add(key, value, options.get("tags")))

    def incr(self, key: str, delta: int = 1, **options: Unpack[Options]) -> int:
        """Add to a counter atomically, and return the new count. May raise `Unconfirmed`.

        A missing counter starts at 0 and lives for `ttl`. An existing one keeps its life.
        """
        return run(self._engine, self._writer(options).incr(key, delta, options.get("tags")))

    async def aincr(self, key: str, delta: int = 1, **options: Unpack[Options]) -> int:
        """Like `incr`."""
        return await arun(self._engine, self._writer(options).incr(key, delta, options.get("tags")))

    def touch(self, key: str, **options: Unpack[Options]) -> bool:
        """Give the key's value a new life of `ttl`, and return whether there was one."""
        return run(self._engine, self._writer(options).touch(key))

    async def atouch(self, key: str, **options: Unpack[Options]) -> bool:
        """Like `touch`."""
        return await arun(self._engine, self._writer(options).touch(key))

    def delete(self, key: str) -> bool:
        """Remove the key's value, which no fetch that is under way can bring back.

        `False` means that Redis has not confirmed it yet: it holds in this process, and is
        delivered as soon as Redis answers.
        """
        return run(self._engine, self._invalidate(View.delete_many, [key]))[0]

    async def adelete(self, key: str) -> bool:
        """Like `delete`."""
        return (await arun(self._engine, self._invalidate(View.delete_many, [key])))[0]

    def delete_many(self, keys: Iterable[str]) -> bool:
        """Like `delete`, for each key."""
        return run(self._engine, self._invalidate(View.delete_many, distinct_keys(keys)))[0]

    async def adelete_many(self, keys: Iterable[str]) -> bool:
        """Like `delete_many`."""
        return (await arun(self._engine, self._invalidate(View.delete_many, distinct_keys(keys))))[
            0
        ]

    def invalidate_tags(self, *tags: str | Collection[str]) -> bool:
        """Like `delete`, for every entry that has any of the tags."""
        return run(self._engine, self._invalidate(View.invalidate_tags, tags))

    async def ainvalidate_tags(self, *tags: str | Collection[str]) -> bool:
        """Like `invalidate_tags`."""
        return await arun(self._engine, self._invalidate(View.invalidate_tags, tags))

    def expire(self, key: str) -> bool:
        """Like `delete`, but readers with a stale window get the old value while one refreshes it."""
        return run(self._engine, self._invalidate(View.expire, key))

    async def aexpire(self, key: str) -> bool:
        """Like `expire`."""
        return await arun(self._engine, self._invalidate(View.expire, key))

    def expire_tags(self, *tags: str | Collection[str]) -> bool:
        """Like `expire`, for every entry that has any of the tags."""
        return run(self._engine, self._invalidate(View.expire_tags, tags))

    async def aexpire_tags(self, *tags: str | Collection[str]) -> bool:
        """Like `expire_tags`."""
        return await arun(self._engine, self._invalidate(View.expire_tags, tags))

    def clear(self) -> bool:
        """Like `delete`, for every entry in the namespace."""
        return run(self._engine, self._invalidate(View.clear))

    async def aclear(self) -> bool:
        """Like `clear`."""
        return await arun(self._engine, self._invalidate(View.clear))

    def flush(self) -> None:
        """Deliver the invalidations that Redis has not confirmed, or raise `Unconfirmed`."""
        run(self._engine, self._engine.view({}).flush())

    async def aflush(self) -> None:
        """Like `flush`."""
        await arun(self._engine, self._engine.view({}).flush())

    def close(self) -> None:
        """Flush, then release connections and memory. Later calls raise `Closed`."""
        run(self._engine, self._engine.view({}).close())

    async def aclose(self) -> None:
        """Like `close`."""
        await arun(self._engine, self._engine.view({}).close())

    def stats(self) -> Stats:
        """Return this process's counters."""
        forward_logs(self._engine)
        return Stats(self._engine.stats())

    def stats_by_name(self) -> dict[str, Stats]:
        """Return this process's counters for each `name` that has had a call."""
        forward_logs(self._engine)
        return {name: Stats(counters) for name, counters in self._engine.stats_by_name()}

    def inspect(self, key: str) -> list[Inspection]:
        """Describe each of the key's variants, and change nothing. May raise `Unconfirmed`."""
        return [Inspection(*entry) for entry in run(self._engine, self._engine.inspect(key))]

    async def ainspect(self, key: str) -> list[Inspection]:
        """Like `inspect`."""
        return [Inspection(*entry) for entry in await arun(self._engine, self._engine.inspect(key))]

    def pause(self, name: str | None = None, duration: Duration = "1h") -> None:
        """Send the read-through calls with this name, or all, to the origin in the whole fleet.

        They store nothing, but still coalesce and keep to the limits. May raise `Unconfirmed`.
        """
        run(self._engine, self._engine.pause(name, duration))

    async def apause(self, name: str | None = None, duration: Duration = "1h") -> None:
        """Like `pause`."""
        await arun(self._engine, self._engine.pause(name, duration))

    def resume(self, name: str | None = None) -> None:
        """End the pause of one name, or else every pause. May raise `Unconfirmed`."""
        run(self._engine, self._engine.resume(name))

    async def aresume(self, name: str | None = None) -> None:
        """Like `resume`."""
        await arun(self._engine, self._engine.resume(name))

    def health(self) -> Health:
        """Return the state of the link to Redis, without waiting for it."""
        forward_logs(self._engine)
        # This may be the process's first call, which connects.
        notice_fork()
        start_listener()
        return health_of(self._engine)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<herdgate.Cache namespace={self._engine.namespace!r}>"

    def _begin_lookup(
        self,
        key: str,
        fetcher: Callable[[], object],
        options: Any,
        blocking: bool,
        *,
        refresh: bool = False,
    ) -> Any:
        if not callable(fetcher):
            raise _not_a_fetcher(fetcher)
        view = self._engine.view(options)
        if refresh:
            view = view.refreshing()
        return view.lookup(key, options.get("tags"), blocking, is_private(fetcher))

    def _begin_lookup_many(
        self, ids: Any, fetcher: object, key: Any, options: Any, blocking: bool
    ) -> Step[dict[Any, Any]]:
        if not callable(fetcher):
            raise _not_a_fetcher(fetcher)
        view = self._engine.view(options)
        return view.lookup_many(
            requests(ids, key, options.get("tags")), blocking, is_private(fetcher)
        )

    def _writer(self, options: Mapping[str, object]) -> View:
        deliver_at_exit()
        return self._engine.view(options)

    def _invalidate(self, operation: Callable[..., Step[T]], *arguments: object) -> Step[T]:
        """Begin an invalidation, which is a method of `View`, and tell the hooks how to repeat it."""
        engine, view = self._engine, self._writer({})
        step = operation(view, *arguments)
        for hook in invalidation_hooks:
            hook(lambda: run(engine, operation(view, *arguments)))
        return step


def _new_engine(options: dict[str, Any]) -> Engine:
    native = dict(options)
    if options.get("credentials") is not None:
        native["credentials"] = LoginSource(options["credentials"])
    if isinstance(options.get("password_file"), os.PathLike):
        native["password_file"] = os.fspath(options["password_file"])
    engine = Engine(native, Codecs(options).choose)
    engines.add(engine)
    return engine


def _not_a_fetcher(fetcher: object) -> InvalidOption:
    return InvalidOption(
        f"the fetcher must be a function, not a {type(fetcher).__name__}: "
        "pass `load` or `lambda: load(id)`, not `load(id)`"
    )
