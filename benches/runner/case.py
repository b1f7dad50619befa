"""What a timed case is made of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """What every subject of a case is asked to do."""

    #: hit, traffic (hits and misses), fill, wait, set, delete, invalidate or batch.
    operation: str = "hit"
    #: memory, redis (with no memory tier) or both.
    store: str = "memory"
    #: A method; in Python, a decorated function of one, several, keywords or model; in Node,
    #: the loader, or Nest's decorator, drop-in or interceptor.
    #: Also Django's backend, cache_page or guest page, or FastAPI's route.
    call: str = "method"
    awaited: bool = False
    share: bool = False
    #: Each entry has a tag of its own.
    tagged: bool = False
    #: integer, 1 KB, 100 KB, 5 MB, class (pydantic's in Python), Django model, rows or dictionary.
    value: str = "1 KB"
    keys: int = 1000
    #: uniform, Zipf or scan.
    traffic: str = "uniform"
    #: Concurrent tasks; threads in Rust, C and C++.
    callers: int = 1
    batch: int = 1
    #: herdgate's memory tier. A peer gets room for `keys`, or under traffic for as many entries.
    max_memory: str = "64MiB"
    #: herdgate's `fleet_max_fetches`, in Python. Peers have no such limit.
    fleet_max_fetches: int | None = None


class Case:
    """herdgate against the fastest of `peers`, which do the same job.

    `floor` is the bare round trips or framework. Subjects in `beside` promise less, and are only
    shown. Other keywords are those of `Work`.
    """

    def __init__(self, language, name, peers, *, floor=None, beside=(), **work):
        self.language, self.name = language, name
        self.peers, self.floor, self.beside = peers, floor, beside
        self.work = Work(**work)

    @property
    def others(self):
        return [*self.peers, *filter(None, [self.floor]), *self.beside]
