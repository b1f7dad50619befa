"""What a member, an entry, a fill and a write cost Redis. These figures have no targets."""

import asyncio
import itertools
import time
from functools import partial

from runner.large_fleet.meters import Origin, Usage, open_load, p99
from runner.large_fleet.processes import Processes, connected_member
from runner.results import Figure, amount, duration, show_table

HOSTS = 2
VALUE = bytes(1000)
WRITES = {
    "delete": lambda cache, number: cache.adelete(f"deleted:{number}"),
    "set": lambda cache, number: cache.aset(f"set:{number % 1000}", VALUE, codec="bytes"),
    "a tag": lambda cache, number: cache.ainvalidate_tags(f"product:{number % 1000}"),
    "incr": lambda cache, _number: cache.aincr("requests"),
}


def idle_members(server, scale):
    size = scale.idle_members
    for name, options in ("A member", {}), ("With a fleet limit", {"fleet_max_fetches": 20}):
        alone = Usage.of(server)
        with _listeners(server, size, **options) as processes:
            processes.reports()
            # Redis shrinks a connection's buffers after a few seconds.
            time.sleep(3 * scale.sample)
            memory = Usage.since(server, alone).memory
            used = _idle_usage(server, 2 * scale.sample)
        yield Figure(f"{name}: Redis's time each second", used.time / used.at / size * 1e6, "µs")
        yield Figure(f"{name}: traffic each second", used.traffic / used.at / size, "B")
        if not options:
            yield Figure(f"{name}: Redis's memory", memory / size, "B")


def entries(server, scale):
    def read_all(prefix, fetches, **options):
        origin = Origin(0, VALUE)

        async def read(cache):
            for number in range(scale.entries):
                await origin.read(cache, f"{prefix}:{number}")

        with connected_member(server, codec="bytes", **options) as cache:
            before = Usage.of(server)
            asyncio.run(read(cache))
            used = Usage.since(server, before)
        assert len(origin.fetches) == fetches
        return Usage(*(total / scale.entries for total in used))

    costs = {
        "A fill": read_all("product", scale.entries),
        "A fill with a fleet limit": read_all("limited", scale.entries, fleet_max_fetches=20),
        "A hit in Redis": read_all("product", 0),
    }
    yield Figure("An entry: Redis's memory", costs["A fill"].memory, "B")
    for name, cost in costs.items():
        yield Figure(f"{name}: Redis's time", cost.time * 1e6, "µs")
        yield Figure(f"{name}: traffic", cost.traffic, "B")


def writes(server, scale):
    """Prints a row for each size of fleet and rate of writes, with each kind of write's cost."""
    rows = []
    for size, rate in scale.write_streams:
        with _listeners(server, size) as processes, connected_member(server) as writer:
            processes.reports()
            idle = _idle_usage(server, scale.sample)
            costs = {
                name: _stream(server, partial(write, writer), rate, idle)
                for name, write in WRITES.items()
            }
            processes.resume()
            kept_up = all(processes.reports())
        rows.append({"members": size, "rate": rate, "costs": costs, "kept up": kept_up})
    show_table(_write_table(rows))
    return []


def _write_table(rows):
    """The header and the rows, as text."""

    def time_of(cost):
        return duration(cost["time"] * 1e9) if cost["time"] > 0 else "below the noise"

    def cells(row):
        costs = row["costs"]
        return [
            f"{row['members']:,}",
            f"{row['rate']:,}",
            *map(time_of, costs.values()),
            amount(costs["delete"]["traffic"], "B"),
            duration(max(cost["p99"] for cost in costs.values()) * 1e9),
            "yes" if row["kept up"] else "no",
        ]

    header = [
        "Members",
        "Writes a second",
        *WRITES,
        "A delete's traffic",
        "Worst p99",
        "All kept up",
    ]
    return [header, *map(cells, rows)]


def _listeners(server, size, **options):
    """Members that only listen. Once resumed, each process reports whether they all kept up."""

    async def listen(_number, report):
        caches = [connected_member(server, **options) for _ in range(size // HOSTS)]
        await report()
        return all(cache.health().ok and not cache.stats().redis_errors for cache in caches)

    return Processes(HOSTS, listen)


def _idle_usage(server, seconds):
    before = Usage.of(server)
    time.sleep(seconds)
    return Usage.since(server, before)


def _stream(server, write, rate, idle):
    """One write's cost beyond the members' heartbeats, in a stream that lasts as long as `idle` did."""
    numbers = itertools.count()

    async def timed_write():
        began = time.monotonic()
        assert await write(next(numbers)), "Redis did not confirm"
        return time.monotonic() - began

    before = Usage.of(server)
    waits = asyncio.run(open_load(rate, before.at + idle.at, timed_write))
    used = Usage.since(server, before)
    return {
        "time": (used.time - idle.time * used.at / idle.at) / len(waits),
        "traffic": (used.traffic - idle.traffic * used.at / idle.at) / len(waits),
        "p99": p99(waits),
    }
