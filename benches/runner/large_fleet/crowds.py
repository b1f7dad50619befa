"""Many members do the same at once, and Redis has to keep up."""

import asyncio
import os
import time

from runner.large_fleet.meters import Bystander, Origin, Usage
from runner.large_fleet.processes import Processes, connected_member, new_member
from runner.large_fleet.scale import MIB
from runner.results import Figure, at_most

HOSTS = 2
TAGS_A_CALL = 1000
# "Level" allows for this much noise.
LEVEL = 1.5


def waiters(server, scale):
    costs = []
    for size in scale.waiters:
        fetches, cost = _wait_for_one_fetch(server, size, scale.long_fetch)
        costs.append(cost)
        yield at_most(f"{size:,} members: fetches", fetches, 1)
        yield Figure(f"{size:,} members: Redis's time for each", cost * 1e6, "µs")
    yield at_most(
        "that time in the larger fleet over the smaller", costs[-1] / costs[0], LEVEL, "×"
    )


def deploy(server, scale):
    async def join(_number, report):
        origin = Origin(0)
        await report()
        cache = new_member(server)
        await origin.read(cache, "catalog", tags=["products"])
        while not cache.health().ok:
            await asyncio.sleep(0.05)
        await report((time.monotonic(), len(origin.fetches), cache.stats().redis_errors))

    with connected_member(server) as writer:
        invalidate_unrelated(writer, range(scale.ledger_tags))
        assert writer.set("catalog", "value", tags=["products"])
        # A newcomer now has to find out whether these have ended the entry.
        invalidate_unrelated(writer, range(2 * TAGS_A_CALL))
    with Processes(scale.joiners, join) as processes:
        processes.reports()
        with Bystander(server) as bystander:
            before = Usage.of(server)
            processes.resume()
            healthy_at, fetches, errors = zip(*processes.reports(), strict=True)
            used = Usage.since(server, before)
    name = f"{scale.joiners} processes"
    yield at_most(f"{name}: all healthy after", max(healthy_at) - before.at, 3, "s")
    yield at_most(f"{name}: fetches", sum(fetches), 0)
    yield at_most(f"{name}: failures", sum(errors) + bystander.failures, 0)
    yield Figure(f"{name}: Redis's time for each", used.time / scale.joiners * 1e6, "µs")
    yield Figure(f"{name}: traffic for each", used.traffic / scale.joiners, "B")


def large_value(server, scale):
    for size in scale.value_sizes:
        fetches, failures = _read_large_value(server, size, scale)
        name = f"{size // MIB} MiB, {scale.value_readers} processes"
        yield at_most(f"{name}: fetches", fetches, 1)
        yield at_most(f"{name}: failures", failures, 0)


def invalidate_unrelated(cache, numbers):
    for start in range(0, len(numbers), TAGS_A_CALL):
        tags = (f"order:{number}" for number in numbers[start : start + TAGS_A_CALL])
        assert cache.invalidate_tags(*tags), "Redis did not confirm"


def _wait_for_one_fetch(server, size, seconds):
    """The fetches, and Redis's time for each member."""

    async def wait(_number, report):
        caches, origin = [connected_member(server) for _ in range(size // HOSTS)], Origin(seconds)
        await report()
        await asyncio.gather(*(origin.read(cache, f"report:{size}") for cache in caches))
        await report(len(origin.fetches))

    with Processes(HOSTS, wait) as processes:
        processes.reports()
        before = Usage.of(server)
        processes.resume()
        return sum(processes.reports()), Usage.since(server, before).time / size


def _read_large_value(server, size, scale):
    """The fetches and the failures."""
    origin = Origin(0.5, os.urandom(size))

    async def read(_number, report):
        cache = connected_member(server, codec="bytes")
        end = await report()
        while time.monotonic() < end:
            await origin.read(cache, f"file:{size}")
            await asyncio.sleep(0.05)
        await report((len(origin.fetches), cache.stats().redis_errors))

    with Processes(scale.value_readers, read) as processes:
        processes.reports()
        with Bystander(server) as bystander:
            processes.resume(time.monotonic() + scale.seconds / 2)
            fetches, errors = zip(*processes.reports(), strict=True)
    return sum(fetches), sum(errors) + bystander.failures
