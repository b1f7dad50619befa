"""Bounds: each does only a part of the work that a cache with herdgate's promises cannot skip."""

import asyncio
import gc
import pickle
from functools import cache
from operator import itemgetter
from pathlib import Path

import origin
from subjects import SUBJECTS, Subject, subject


@subject("list")
def _list(job, _load):
    values = [origin.value_of(key) for key in range(job.keys)]
    return Subject(
        "a bound: the key is an index into a list, so a hit only fetches the key, one pointer and "
        "the value from memory, with no hash, clock or ticket",
        {"function": values.__getitem__},
        read="function(key)",
    )


@subject("pickle")
def _pickle(job, load):
    stored = [None] * job.capacity

    def function(key):
        value = load(key)
        stored[key % job.capacity] = pickle.dumps(value, 5)
        return value

    names = {"function": function, "stored": {}, "dumps": pickle.dumps, "loads": pickle.loads}
    return Subject(
        "a bound: `pickle.dumps`, which writes the stored format, and a place for its bytes; "
        "no check that the value comes back, no flight, life or weight, and no copy for the caller",
        names,
        read="function(key)"
        if job.operation == "fill"
        else "loads(stored.get(key) or dumps(load(key)))",
        set="stored[key] = dumps(value, 5)",
    )


@subject("a future each")
def _a_future_each(_job, load):
    waiting = {}

    async def function(key):
        if (futures := waiting.get(key)) is not None:
            futures.append(future := asyncio.Future())
            return await future
        futures = waiting[key] = []
        deadline = asyncio.get_running_loop().call_later(25, asyncio.current_task().cancel)
        value = await load(key)
        deadline.cancel()
        for future in waiting.pop(key):
            if not future.done():
                future.set_result(value)
        return value

    return Subject(
        "a bound: each waiter has a future of its own, so that it can be cancelled alone, and "
        "the fetch has a deadline; nothing is stored, and no waiter can take over or come from "
        "another thread",
        {"function": function},
        read="await function(key)",
    )


@subject("shallow copies")
def _shallow_copies(_job, _load):
    def containers(value, kind):
        parts = value.values() if type(value) is dict else value if type(value) is list else ()
        inner = [container for part in parts for container in containers(part, kind)]
        return [value.copy(), *inner] if type(value) is kind else inner

    values, value = cache(origin.value_of), origin.value_of(0)
    dicts, lists = containers(value, dict), containers(value, list)
    gc.disable()

    def function(key):
        return values(key), [*map(dict.copy, dicts)], [*map(list.copy, lists)]

    return Subject(
        "a bound: the interpreter's own `copy` of each dict and list, without putting them together",
        {"function": function},
        read="function(key)",
        parse=itemgetter(0),
    )


@subject("least script")
def _least_script(job, load):
    ask, listen = (SUBJECTS["socket", None](job, load).names["ask"] for _ in range(2))
    listen("SUBSCRIBE", "least")
    script = ask("SCRIPT", "LOAD", (Path(__file__).parents[1] / "least.lua").read_text())

    def function(key):
        if stored := ask("EVALSHA", script, 1, f"least:{key}", "read"):
            return pickle.loads(stored)
        ask("EVALSHA", script, 1, f"least:{key}", "commit", pickle.dumps(value := load(key)))
        return value

    return Subject(
        "a bound: `benches/least.lua` on a bare socket. It reads Redis's clock and the leases, "
        "writes, and tells a subscriber, which never reads",
        {"function": function, "ask": ask, "listen": listen, "script": script, "pickle": pickle},
        read="function(key)",
        set="ask('EVALSHA', script, 1, f'least:{key}', 'set', pickle.dumps(value))",
        delete="ask('EVALSHA', script, 1, f'least:{key}', 'delete')",
    )
