"""The results of `Cache.stats` and `Cache.health`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple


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

    def __bool__(self) -> bool:
        return self.ok
