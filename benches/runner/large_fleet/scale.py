"""The sizes of the scenarios. Times are in seconds."""

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True)
class Scale:
    waiters: tuple[int, ...] = (100, 1000)
    long_fetch: float = 4
    joiners: int = 256
    #: Twice what the ledger records exactly, so that it has buckets too.
    ledger_tags: int = 262_144
    value_sizes: tuple[int, ...] = (20 * MIB, 64 * MIB)
    value_readers: int = 16
    query_readers: tuple[int, ...] = (16, 64)
    failing_members: int = 16
    failure_after: float = 2
    #: How long a steady load lasts.
    seconds: float = 8
    warm_processes: int = 8
    #: How long the load goes on after Redis has come back empty.
    recovery: float = 31
    pool_members: int = 40
    unrelated_tags: int = 1_000_000
    idle_members: int = 1000
    #: Members, and writes a second. Redis sends a member several messages together when it is busy.
    write_streams: tuple[tuple[int, int], ...] = (
        (0, 1000),
        (256, 100),
        (256, 1000),
        (256, 2000),
        (1000, 100),
        (1000, 300),
    )
    #: How long each of Redis's costs is measured.
    sample: float = 1
    entries: int = 10_000


QUICK = Scale(
    waiters=(10, 20),
    long_fetch=0.3,
    joiners=4,
    ledger_tags=2000,
    value_sizes=(MIB,),
    value_readers=2,
    query_readers=(2,),
    failing_members=4,
    failure_after=0.2,
    seconds=0.5,
    warm_processes=2,
    recovery=1,
    pool_members=4,
    unrelated_tags=10_000,
    idle_members=4,
    write_streams=((4, 1000),),
    sample=0.05,
    entries=100,
)
