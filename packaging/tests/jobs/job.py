import asyncio
import os
import time

from herdgate import Cache

cache = Cache(redis=os.environ.get("REDIS_URL"), namespace="shop", redis_timeout="30s")
fetches = []


def load():
    fetches.append("blocking")
    time.sleep(0.05)
    return ["Lamp"]


async def aload():
    fetches.append("awaited")
    await asyncio.sleep(0.05)
    return ["Lamp"]


async def main():
    awaited = [cache.aget_or_fetch("catalog", aload) for _ in range(4)]
    blocking = [asyncio.to_thread(cache.get_or_fetch, "catalog", load) for _ in range(4)]
    values = await asyncio.gather(*awaited, *blocking)
    print(f"served {values.count(['Lamp'])}, fetched {len(fetches)}")


asyncio.run(main())
