"""The types of options and of decorated functions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypedDict, TypeVar, overload

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Owner = TypeVar("Owner")
Confirmed = TypeVar("Confirmed")

#: Seconds, a `timedelta`, or text with a unit such as "90s" or "5m".
Duration = float | timedelta | str


class Serializer(Protocol):
    """A codec in the shape of the `json` module."""

    def dumps(self, value: Any, /) -> bytes | str | None: ...

    def loads(self, payload: bytes, /) -> Any: ...


class Options(TypedDict, total=False):
    """The options of one call. On a cache they are the defaults."""

    ttl: Duration
    jitter: float
    beta: float
    stale: Duration
    stale_if_error: Duration
    background: bool
    negative_ttl: Duration
    timeout: Duration
    wait: Duration
    share: bool
    codec: (
        Literal["pickle", "json", "bytes"]
        | tuple[Callable[[Any], bytes | str], Callable[[bytes], Any]]
        | Serializer
    )
    types: object
    version: str | int
    tags: Collection[str]
    inherit: bool
    direct: bool
    origin: str
    name: str
    final_errors: type[Exception] | Collection[type[Exception]]


class CacheOptions(Options, total=False):
    """The options of a cache."""

    redis: str
    namespace: str
    verbatim_namespace: bool
    secret: str | bytes | Sequence[str | bytes]
    max_memory: int | str
    memory_ttl: Duration | None
    max_fetches: int | None
    fleet_max_fetches: int | str | Mapping[str, int | str] | None
    queue_timeout: Duration
    redis_timeout: Duration
    replica_lag: Duration
    show_key: bool
    password_file: str | PathLike[str]
    credentials: Callable[[], tuple[str | None, str] | str] | None


class CachedFunction(Protocol[P, R, Confirmed]):
    """A function under `Cache.cached`."""

    __name__: str
    __qualname__: str

    @property
    def __wrapped__(self) -> Callable[P, R]:
        """The function itself, which bypasses the cache."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def invalidate(self, *args: Any, **kwargs: Any) -> Confirmed:
        """Delete the entry for the arguments that are part of the key."""

    def invalidate_all(self) -> Confirmed:
        """End the entries of all calls of the function."""

    def refresh(self, *args: Any, **kwargs: Any) -> R:
        """Call the function now and store its result. Other callers keep the old one meanwhile."""

    def key(self, *args: Any, **kwargs: Any) -> str:
        """Return the key for the same arguments as `invalidate` takes."""

    # On a class, a type checker cannot tell whether the first parameter is bound already.
    @overload
    def __get__(self, instance: None, owner: type, /) -> CachedFunction[..., R, Confirmed]: ...

    @overload
    def __get__(
        self: CachedFunction[Concatenate[Owner, Q], R, Confirmed],
        instance: Owner,
        owner: type | None = None,
        /,
    ) -> CachedFunction[Q, R, Confirmed]: ...


class Decorator(Protocol):
    """What `Cache.cached(...)` returns."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> CachedFunction[P, Coroutine[Any, Any, R], Coroutine[Any, Any, bool]]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> CachedFunction[P, R, bool]: ...
