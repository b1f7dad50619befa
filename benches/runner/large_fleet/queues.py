"""Callers have to wait for the origin, and none of them may starve."""

import asyncio
import time

from herdgate import HerdgateError

from runner.large_fleet.meters import Origin, most_at_once, open_load, p99
from runner.large_fleet.processes import Processes, connected_member
from runner.results import Figure, at_least, at_most

QUERY_SECONDS, WRITES_A_SECOND, READS_A_SECOND = 0.08, 40, 25
POOL_HOSTS, KEYS_A_MEMBER, POOL_QUERY_SECONDS = 4, 20, 0.1


def invalidated_query(server, scale):
    for size in scale.query_readers:
        waits = _read_under_writes(server, size, scale.seconds)
        yield at_most(f"{size} processes: p99", p99(waits) * 1000, 4 * QUERY_SECONDS * 1000, "ms")
        yield Figure(f"{size} processes: the longest wait", max(waits) * 1000, "ms")


def failing_origin(server, scale):
    async def fail():
        await asyncio.sleep(scale.failure_after)
        raise ConnectionError("the origin is down")

    async def keep_asking(cache, end):
        longest = 0
        while (began := time.monotonic()) < end:
            try:
                await cache.aget_or_fetch("report", fail)
            except (ConnectionError, HerdgateError):
                longest = max(longest, time.monotonic() - began)
            else:
                raise AssertionError("a value came from nowhere")
        return longest

    async def ask(_number, report):
        cache = connected_member(server)
        return await keep_asking(cache, await report())

    with Processes(scale.failing_members, ask) as processes:
        processes.reports()
        processes.resume(time.monotonic() + scale.seconds)
        longest = max(processes.reports())
    name = f"{scale.failing_members} processes: the longest wait"
    yield at_most(name, longest, 3 * scale.failure_after + 1, "s")


def small_pool(server, scale):
    limit, keys = scale.pool_members // 2, scale.pool_members * KEYS_A_MEMBER

    async def start_cold(number, report):
        origin = Origin(POOL_QUERY_SECONDS)
        caches = {
            member: connected_member(server, fleet_max_fetches=limit, queue_timeout="1m")
            for member in range(number, scale.pool_members, POOL_HOSTS)
        }
        await report()
        # Each member also wants its neighbour's keys.
        await asyncio.gather(
            *(
                origin.read(cache, f"product:{(member * KEYS_A_MEMBER + offset) % keys}")
                for member, cache in caches.items()
                for offset in range(2 * KEYS_A_MEMBER)
            )
        )
        await report(origin.fetches)

    with Processes(POOL_HOSTS, start_cold) as processes:
        processes.reports()
        began = time.monotonic()
        processes.resume()
        fetches = [fetch for own in processes.reports() for fetch in own]
        took = time.monotonic() - began
    in_use = sum(end - start for start, end in fetches) / (limit * took)
    name = f"{scale.pool_members} members"
    yield Figure(f"{name}: fetches for {keys} keys", len(fetches))
    yield at_most(f"{name}: fetches at once", most_at_once(fetches), limit)
    yield at_least(f"{name}: the pool's use", 100 * in_use, 80, "%")


def _read_under_writes(server, size, seconds):
    """Every read's wait."""

    async def read(_number, report):
        cache, origin = connected_member(server), Origin(QUERY_SECONDS)
        return await open_load(
            READS_A_SECOND,
            await report(),
            lambda: origin.read(cache, f"catalog:{size}", tags=["products"]),
        )

    with Processes(size, read) as processes, connected_member(server) as writer:
        processes.reports()
        end = time.monotonic() + seconds
        processes.resume(end)
        writes = open_load(WRITES_A_SECOND, end, lambda: writer.ainvalidate_tags("products"))
        assert all(asyncio.run(writes)), "Redis did not confirm"
        return [wait for own in processes.reports() for wait in own]
