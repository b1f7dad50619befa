"""Bounds: each does only a part of the work that a cache with herdgate's promises cannot skip."""

import asyncio
import marshal

import origin
from subjects import Subject, subject


@subject("list")
def _list(job, _load):
    values = [origin.value_of(key) for key in range(job.keys)]
    return Subject(
        "a bound: the key is an index into a list, so a hit only fetches the key, one pointer and "
        "the value from memory, with no hash, clock or ticket",
        {"function": values.__getitem__},
        read="function(key)",
    )


@subject("marshal")
def _marshal(job, load):
    stored = [None] * job.capacity

    def function(key):
        value = load(key)
        stored[key % job.capacity] = marshal.dumps(value, 2)
        return value

    return Subject(
        "a bound: the origin, and Python's quickest serialiser, since its fetcher may go on to "
        "change a value; no lookup, flight, life or weight, and no copy for the caller",
        {"function": function},
        read="function(key)",
    )


@subject("a future each")
def _a_future_each(_job, load):
    waiting = {}

    async def function(key):
        if (futures := waiting.get(key)) is not None:
            futures.append(future := asyncio.Future())
            return await future
        futures = waiting[key] = []
        value = await load(key)
        for future in waiting.pop(key):
            future.set_result(value)
        return value

    return Subject(
        "a bound: each waiter has a future of its own, so that it can be cancelled alone; "
        "nothing is stored, and there is no deadline or taking over",
        {"function": function},
        read="await function(key)",
    )
