"""The results of `Cache.stats`, `Cache.health` and `Cache.inspect`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ._native import Engine


class Stats(Mapping[str, int]):
    """A cache's counters in this process, as attributes or as a mapping: `stats.memory_hits`."""

    def __init__(self, counters: dict[str, int]) -> None:
        self.__dict__ = counters

    def __getattr__(self, name: str) -> int:
        raise AttributeError(f"there is no counter {name!r}; there are {', '.join(self)}")

    def __getitem__(self, name: str) -> int:
        count: int = self.__dict__[name]
        return count

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __repr__(self) -> str:
        return f"Stats({', '.join(f'{name}={count}' for name, count in self.items())})"


class Pause(NamedTuple):
    """A time during which read-through calls go to the origin."""

    #: The name of the calls that are paused, or `None` for all.
    name: str | None
    #: Seconds until it ends by itself.
    remaining: float


class Health(NamedTuple):
    """The state of a cache and of its link to Redis. It is true if `ok` is.

    `redis` is "none", "connecting", "up", "down" or "refused" (a login or a certificate), and
    `error` says why it is not up.
    """

    ok: bool
    redis: str
    bus_alive: bool
    queued_invalidations: int
    error: str | None
    closed: bool
    pauses: list[Pause]

    def __bool__(self) -> bool:
        return self.ok


class Inspection(NamedTuple):
    """What a key holds for one variant."""

    #: The name of the call that stored it, if it had one.
    name: str | None
    #: "fresh", "stale", "invalid", or "fetching" if there is no entry yet.
    state: str
    #: Why it is stale or invalid.
    reason: str | None
    #: Seconds since it was stored.
    age: float
    #: Seconds for which it is still fresh, or `None` if forever.
    ttl: float | None
    #: The bytes of its encoded value.
    size: int
    tags: list[str]
    #: Whether this process's memory tier has it.
    in_memory: bool
    in_redis: bool
    #: Whether some process is fetching it.
    leased: bool


def health_of(engine: Engine) -> Health:
    """Return the engine's state as last seen."""
    state = engine.health()
    return Health(*state[:-1], pauses=[Pause(*pause) for pause in state[-1]])
