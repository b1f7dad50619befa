"""One probe of runner/footprint.py, in a fresh process. Nothing is imported before it is needed."""

import os
import sys
import time


def import_time():
    began = time.perf_counter()
    __import__("herdgate")
    return (time.perf_counter() - began) * 1000


def threads(redis):
    from herdgate import Cache

    before = len(os.listdir("/proc/self/task"))
    cache = Cache(redis=redis, namespace="footprint")
    assert cache.get_or_fetch("key", lambda: 1) == 1
    time.sleep(0.5)
    return len(os.listdir("/proc/self/task")) - before


def pressure(max_memory, fields, writes, callers, tags):
    import asyncio

    from herdgate import Cache

    async def fill_and_read(number):
        async def load():
            return {"id": number, **fields}

        key = f"product:{number}"
        names = [f"{key}:{tag}" for tag in range(tags)]
        await cache.aget_or_fetch(key, load, tags=names)
        assert (await cache.aget_or_fetch(key, load, tags=names))["id"] == number
        if names:
            await cache.ainvalidate_tags(names[0])

    async def run():
        for first in range(0, writes, callers):
            began = time.perf_counter()
            await asyncio.gather(*map(fill_and_read, range(first, first + callers)))
            waves.append(time.perf_counter() - began)

    idle, waves = _resident(), []
    cache = Cache(max_memory=max_memory, ttl="1h")
    asyncio.run(run())
    return {"grown": _resident() - idle, "waves": waves}


def _resident():
    import gc

    gc.collect()
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


if __name__ == "__main__":
    line = input()
    if sys.argv[1] == "import":
        print(import_time())
    else:
        import json

        print(
            json.dumps({"threads": threads, "pressure": pressure}[sys.argv[1]](**json.loads(line)))
        )
