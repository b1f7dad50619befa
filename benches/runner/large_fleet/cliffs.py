"""Redis forgets something, and the origin must not get all the refetches at once."""

import asyncio
import random
import time

from runner.large_fleet.crowds import TAGS_A_CALL, invalidate_unrelated
from runner.large_fleet.meters import Origin, most_at_once, open_load
from runner.large_fleet.processes import Processes, connected_member
from runner.results import Figure, at_most

WARM_KEYS, READS_A_SECOND, OUTAGE_SECONDS = 200, 250, 2
TAGGED_ENTRIES, IN_A_ROW = 1000, 10_000


def empty_redis(server, scale):
    keys = [f"page:{number}" for number in range(WARM_KEYS)]

    async def serve(_number, report):
        cache, origin = connected_member(server), Origin(0.3)
        await asyncio.gather(*(origin.read(cache, key) for key in keys))
        origin.fetches.clear()
        end = await report()
        await open_load(READS_A_SECOND, end, lambda: origin.read(cache, random.choice(keys)))
        assert cache.health().ok, "it has not found Redis again"
        return origin.fetches

    with Processes(scale.warm_processes, serve) as processes:
        processes.reports()
        processes.resume(time.monotonic() + OUTAGE_SECONDS + scale.recovery)
        server.kill()
        time.sleep(OUTAGE_SECONDS)
        server.start()
        fetches = [fetch for own in processes.reports() for fetch in own]
    name = f"{scale.warm_processes} processes"
    yield Figure(f"{name}: fetches for {WARM_KEYS} keys", len(fetches))
    yield at_most(f"{name}: fetches at once", most_at_once(fetches), 20)


def unrelated_tags(server, scale):
    def refetched(cache):
        fetches = []
        for number in range(TAGGED_ENTRIES):
            key = f"country:{number}"
            cache.get_or_fetch(key, lambda: fetches.append(1) or "value", tags=[key])
        return len(fetches)

    ended = []
    with connected_member(server) as cache:
        assert refetched(cache) == TAGGED_ENTRIES
        for start in range(0, scale.unrelated_tags, TAGS_A_CALL):
            invalidate_unrelated(cache, range(start, start + TAGS_A_CALL))
            ended.append(refetched(cache))
    calls = IN_A_ROW // TAGS_A_CALL
    worst = max(sum(ended[first : first + calls]) for first in range(len(ended)))
    ledger = server.client.memory_usage("herdgate:fleet", samples=0)
    name = f"{scale.unrelated_tags:,} tags"
    share = 100 * worst / TAGGED_ENTRIES
    yield at_most(f"{name}: entries that the worst {IN_A_ROW:,} in a row end", share, 10, "%")
    yield Figure(f"{name}: the ledger's size", ledger / 1e6, "MB")
